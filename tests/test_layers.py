"""Imports point down the table in docs/architecture.md, and only the commands know click."""

import ast
import re

from harness import ROOT

PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
LAYERS = [re.findall(r"`(\w+)", row) for row in re.findall(r"^\| (`.*?) \|", PAGE, re.M)]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def layer_of(module):
    package, _, rest = module.partition(".")
    return rest.partition(".")[0] if package == "prep_cli" else package


def imports():
    """Yield each module's layer with the layer or library of each of its imports."""
    for path in (*ROOT.glob("prep_cli/**/*.py"), *ROOT.glob("preprocessors/**/*.py")):
        own = layer_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                yield own, layer_of(node.module)
            elif isinstance(node, ast.Import):
                yield from ((own, layer_of(alias.name)) for alias in node.names)


def test_imports_point_down():
    pairs = set(imports())
    assert {own for own, _ in pairs} == DEPTHS.keys()
    assert [(own, used) for own, used in pairs if DEPTHS.get(used, 99) < DEPTHS[own]] == []


def test_the_library_has_no_terminal():
    assert {own for own, used in imports() if used in ("click", "tqdm")} == {"cli"}
