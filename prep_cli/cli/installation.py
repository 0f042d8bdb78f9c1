"""The commands that describe the installation: `list` and `doctor`."""

import os
import sys
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from prep_cli import __version__
from prep_cli.cli import options
from prep_cli.cli.terminal import pick, report, report_json
from preprocessors.errors import PrepError, install_advice

if TYPE_CHECKING:
    from prep_cli.stages.registry import Description
    from preprocessors.device import GpuCheck


@click.command("list")
@click.argument("name", required=False, shell_complete=options.complete_name)
@options.flag("--json as_json", "Print a JSON object for each.")
def list_preprocessors(name: str | None, as_json: bool) -> None:
    """Show the preprocessors and the extras that they need, or the options of the one named.

    \b
    Example:
      prep list rules
    """
    from prep_cli.stages.registry import BUILT_INS, EXTRAS, Description, installed

    names = [name] if name else [*BUILT_INS, *sorted(installed())]
    for listed in names:
        try:
            docstring, defaults, types = _describe(listed)
        except PrepError as error:
            if name:
                raise
            docstring, defaults, types = Description(f"Broken: {error.message}", {}, {})
        extra = EXTRAS.get(listed)
        if as_json:
            fields = {"description": docstring, "options": defaults, "types": types}
            report_json({"name": listed, "extra": extra} | fields)
        elif name:
            needs = f"It needs an extra. {install_advice(extra)}\n\n" if extra else ""
            report(f"{name}: {docstring}\n\n{needs}{'Options:' if defaults else 'No options.'}")
            for option, default in defaults.items():
                shown = f"{option}={'(required)' if default is None else default}"
                report(f"  {shown:28}  {types[option]}")
        else:
            summary = docstring.partition("\n")[0]
            needs = f" Needs [{extra}]." if extra else ""
            report(f"{listed:{max(map(len, names))}}  {summary}{needs}")


def _describe(name: str) -> "Description":
    from prep_cli.stages.registry import BUILT_INS, built_in, describe
    from prep_cli.stages.stage import make_stage

    if name in BUILT_INS:
        return describe(built_in(name))
    from prep_cli.executors.pool import ProcessPool, WorkerGroup
    from prep_cli.stages.loaded import describe_plugin

    with closing(ProcessPool(1)) as pool:  # Only a worker imports a plugin.
        stage = make_stage(name, os.getcwd())
        return pool.call_in(WorkerGroup(name, name), partial(describe_plugin, stage))


_REQUIRED = ("click", "cloudpickle", "msgpack", "msgspec", "numpy", "tqdm", "xxhash", "zstandard")
_EXTRAS = {
    "ner": ("huggingface_hub", "safetensors", "threadpoolctl", "tokenizers"),
    "int8": ("onnx", "onnxruntime"),
    "tokenizer": ("huggingface_hub", "tiktoken", "tokenizers"),
    "arrow": ("pyarrow",),
    "dask": ("dask", "distributed"),
    "s3": ("fsspec", "s3fs"),
    "spacy": ("spacy",),
    "transformers": ("torch", "transformers"),
    "language": ("py3langid",),
    "fake": ("faker",),
    "locale": ("babel",),
    "cuda12": ("cupy-cuda12x",),
    "cuda13": ("cupy-cuda13x",),
}


@click.command()
@options.flag("--gpu", "Check every GPU path against the CPU, and time both.")
@options.flag("--json as_json", "Print one JSON object.")
def doctor(gpu: bool, as_json: bool) -> None:
    """Report versions, extras, cores, the engine and the GPU.

    \b
    Example:
      prep doctor
      prep doctor --gpu
    """
    facts = _gather()
    if not as_json:
        _print_facts(facts)
    checks = _check_gpu(show=not as_json) if gpu else []
    if as_json:
        keys = "name agrees detail unit cpu_rate gpu_rate"
        report_json(facts | {"gpu_checks": [pick(check, keys) for check in checks]})
    if failed := [check.name for check in checks if not check.agrees]:
        advice = "Use --device cpu, and report this with the output of `prep doctor`."
        raise PrepError(f"the GPU's results differ from the CPU's: {', '.join(failed)}", advice)


def _check_gpu(*, show: bool) -> "list[GpuCheck]":
    from prep_cli.system.process import keep_freed_memory
    from preprocessors.builtins.gpu_checks import check_every_path

    keep_freed_memory()
    checks = []
    for check in check_every_path():
        checks.append(check)
        if show:
            rates = f"CPU {check.cpu_rate:,.0f}, GPU {check.gpu_rate:,.0f} {check.unit}"
            report(f"{'ok' if check.agrees else 'FAILED':9}{check.name}: {rates}; {check.detail}")
    return checks


def _gather() -> dict[str, Any]:
    from prep_cli.system.process import usable_cores
    from preprocessors.device import NoGpuError, gpu_name, open_gpu
    from preprocessors.kernel import engine

    try:
        gpu, problem = gpu_name(open_gpu()), None
    except NoGpuError as error:
        gpu, problem = None, error.message
    return {
        "prep": __version__,
        "python": sys.version.split()[0],
        "platform": sys.platform,
        "cores": usable_cores(),
        "engine": engine(),
        "packages": _versions(_REQUIRED),
        "extras": {extra: _versions(packages) for extra, packages in _EXTRAS.items()},
        "gpu": gpu,
        "gpu_problem": problem,
    }


def _versions(packages: tuple[str, ...]) -> dict[str, str | None]:
    from importlib.metadata import distributions

    return {
        package: next((found.version for found in distributions(name=package)), None)
        for package in packages
    }


def _print_facts(facts: dict[str, Any]) -> None:
    from preprocessors import kernel

    def listing(versions: dict[str, str | None]) -> str:
        if not any(versions.values()):
            return "not installed"
        return ", ".join(f"{name} {version or 'missing'}" for name, version in versions.items())

    rows = {
        "prep": f"{facts['prep']}, on Python {facts['python']} ({facts['platform']})",
        "cores": facts["cores"],
        "engine": f"numpy. For the kernel: {kernel.HOW_TO_GET}"
        if kernel.is_missing()
        else facts["engine"],
        "packages": listing(facts["packages"]),
        **{f"[{extra}]": listing(versions) for extra, versions in facts["extras"].items()},
        "GPU": facts["gpu"] or facts["gpu_problem"],
    }
    for name, value in rows.items():
        report(f"{name:16}{value}")
