"""Import a plugin and make an instance. This changes how a process imports: for workers only."""

import importlib
import os
import sys
import traceback
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

from prep_cli.stages.registry import convert_options, is_library
from prep_cli.stages.stage import Plugin, as_preprocessor
from preprocessors.contract import Preprocessor
from preprocessors.errors import PrepError, UsageError, suggest


def package_path(plugin: Plugin) -> str:
    """Return the plugin's top-level package or module, without any `.py`."""
    return os.path.join(plugin.folder, plugin.module.partition(".")[0])


def import_plugin(plugin: Plugin, name: str) -> Any:
    """Return the class or the instance that the plugin names."""
    _ignore_bytecode(package_path(plugin))
    if plugin.folder not in sys.path:
        sys.path.insert(0, plugin.folder)
    module = _import_file(plugin) if plugin.file else importlib.import_module(plugin.module)
    if not hasattr(module, plugin.attribute):
        names = [key for key, value in vars(module).items() if not _is_preps_class(value)]
        near = suggest(plugin.attribute, names)
        raise UsageError(f"{name}: there is no {plugin.attribute}", f"{near}Name a class in it.")
    return getattr(module, plugin.attribute)


def make_preprocessor(plugin: Plugin, name: str, options: dict[str, str]) -> Preprocessor:
    found = import_plugin(plugin, name)
    if isinstance(found, type):
        found = found(**convert_options(found, name, options))
    elif options:
        raise UsageError(f"{name} is an instance, and takes no options", "Name its class instead.")
    preprocessor = as_preprocessor(found, name)
    if type(preprocessor).revision(preprocessor) != "":
        # Cache hits import no plugin, so they could never ask it again.
        advice = "Return the files that it stands for from files(), or make it an option."
        raise UsageError(f"{name} has a revision(), which only built-ins may", advice)
    return preprocessor


def describe_failure(error: BaseException) -> tuple[str, str]:
    """Return what a plugin raised, and the advice to look where its own code did so."""
    if isinstance(error, PrepError):
        return error.message, error.advice
    what = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, ImportError | AttributeError) and "'preprocessors" in what:
        return what, "prep has a package named preprocessors, which hides yours: rename yours."
    stack = traceback.extract_tb(error.__traceback__)
    frames = [f for f in stack if not is_library(f.filename) and f.filename[0] != "<"] or stack
    if not frames or isinstance(error, SyntaxError):
        return what, "Fix the plugin and run prep again."
    last = frames[-1]
    return what, f"See {last.filename}:{last.lineno}, in {last.name}. Fix it and run prep again."


def _is_preps_class(value: object) -> bool:
    return isinstance(value, type) and value.__module__.startswith(("prep_cli.", "preprocessors."))


def _import_file(plugin: Plugin) -> ModuleType:
    taken = plugin.module in sys.modules or plugin.module in sys.stdlib_module_names
    name = f"prep_plugin_{plugin.module}" if taken else plugin.module
    loader = SourceFileLoader(name, plugin.file or "")
    spec = spec_from_file_location(name, plugin.file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def _ignore_bytecode(package: str) -> None:
    """Compile the user's modules from source: a `.pyc` can outlive an edit of the same size."""
    get_cached_code = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        if is_library(self.path) and not self.path.startswith(package):
            return get_cached_code(self, fullname)
        return self.source_to_code(self.get_data(self.path), self.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]
