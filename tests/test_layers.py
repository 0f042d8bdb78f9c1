"""The shape of the code: layers as in docs/architecture.md, no import circle, described classes."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter

from harness import ROOT

PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
FOLDERS = PAGE.partition("## Folders")[2]
LAYERS = [re.findall(r"`(\w+)", row) for row in re.findall(r"^\| (`.*?) \|", FOLDERS, re.M)]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_bytes())
    for package in ("prep_cli", "preprocessors")
    for path in ROOT.glob(f"{package}/**/*.py")
}


def layer_of(module):
    package, _, rest = module.partition(".")
    return rest.partition(".")[0] if package == "prep_cli" else package


def imported_by(module):
    """Yield the modules that a module imports, also in functions and for type checking."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def layer_imports():
    """Return each module's layer, paired with the layer or library of each of its imports."""
    return {(layer_of(name), layer_of(used)) for name in MODULES for used in imported_by(name)}


def test_imports_point_down():
    pairs = layer_imports()
    assert {layer for layer, _ in pairs} == DEPTHS.keys()
    assert [(layer, used) for layer, used in pairs if DEPTHS.get(used, 99) < DEPTHS[layer]] == []


def test_the_library_has_no_terminal():
    assert {layer for layer, used in layer_imports() if used in ("click", "tqdm")} == {"cli"}


def test_there_is_no_import_circle():
    graph = {name.removesuffix(".__init__"): set(imported_by(name)) for name in MODULES}
    TopologicalSorter(graph).prepare()  # Raises CycleError, which names the modules.


def test_every_module_and_class_has_a_docstring():
    missing = [
        (name, getattr(node, "name", "the module"))
        for name, tree in MODULES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert missing == []


def test_no_two_classes_share_a_name():
    nodes = (node for tree in MODULES.values() for node in tree.body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
