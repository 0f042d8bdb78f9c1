"""Find a filter's thresholds: the options that can change without changing its scores."""

import ast
import inspect
import textwrap

from prep_cli.stages.options import parameters
from preprocessors.contract import Filter


def thresholds_of(instance: Filter) -> tuple[str, ...]:
    """Return those that it declares, or else the options that only its `accept` mentions.

    Where the class's own code cannot show that, there are none, and scores are computed again.
    """
    cls = type(instance)
    if cls.thresholds is not None:
        return tuple(cls.thresholds)
    if cls.__bases__ != (Filter,):
        return ()
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(cls)))
    except (OSError, TypeError, SyntaxError):
        return ()
    mentioned = _mentions(tree)
    if mentioned & {"self", "accept", "__dict__", "locals"}:  # Then any option may reach `score`.
        return ()
    return tuple(p.name for p in parameters(cls).values() if p.name not in mentioned)


def _mentions(node: ast.AST) -> set[str]:
    """Return the names that code uses, other than in `accept` and in `self.name = name`."""
    match node:
        case ast.FunctionDef(name="accept"):
            return set()
        case ast.FunctionDef(args=ast.arguments(args=[ast.arg(first), *_])) if first != "self":
            return {"self"}
        case ast.AnnAssign(target=ast.Name(), value=ast.Constant() | None):  # A dataclass's field.
            return set()
        case ast.Assign(targets=[target], value=value) if _stores_options(target, value):
            return set()
        case ast.Attribute(value=ast.Name("self"), attr=name) | ast.Name(name):
            return {name}
    return set().union(*map(_mentions, ast.iter_child_nodes(node)))


def _stores_options(target: ast.expr, value: ast.expr) -> bool:
    match target, value:
        case ast.Attribute(value=ast.Name("self"), attr=attribute), ast.Name(name):
            return attribute == name
        case ast.Tuple(targets), ast.Tuple(values):
            return all(map(_stores_options, targets, values))
    return False
