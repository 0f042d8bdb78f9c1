"""The identity of a preprocessor that is passed as an object.

It is taken from the code and values in memory, since a module's file may have changed after it
was imported, and a notebook has no file.
"""

import copyreg
import dis
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import _lru_cache_wrapper, cached_property
from importlib.util import find_spec
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import xxhash

from prep_cli.stages.registry import is_library
from prep_cli.stages.tracing import library_paths

_BOOKKEEPING = {
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__firstlineno__"),
    *("__dataclass_fields__", "__dataclass_params__", "__slotnames__", "_abc_impl"),
}


class Identity(NamedTuple):
    """A digest of an object's code and values, and the files that its code came from."""

    digest: str
    files: tuple[str, ...]
    """The user's modules that the object draws on, and what stands for its libraries' versions."""


def identify(value: object) -> Identity | None:
    """Return what tells this object from any that may behave otherwise, or None if nothing does."""
    walk = _Walk()
    try:
        return Identity(walk.digest(value), tuple(sorted(walk.files)))
    except Exception:  # Objects refuse to be taken apart in any number of ways.
        return None


class _Walk:
    """A traversal that digests an object graph, and collects the user's modules on the way."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        self._open: list[int] = []
        self._code: dict[int, str] = {}

    def digest(self, value: Any) -> str:
        if value is None or value is ... or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if type(value) in (bytes, bytearray):
            return f"bytes:{xxhash.xxh3_128_hexdigest(value)}"
        if id(value) in self._open:
            return f"up {self._open[::-1].index(id(value))}"
        if id(value) in self._code:
            return self._code[id(value)]
        self._open.append(id(value))
        parts = [self.digest(part) for part in self._parts(value)]
        self._open.pop()
        if type(value) in (set, frozenset):
            parts.sort()
        digest = xxhash.xxh3_128_hexdigest(ascii((type(value).__name__, parts)).encode())
        if isinstance(value, ModuleType | type | FunctionType):
            self._code[id(value)] = digest
        return digest

    def _parts(self, value: Any) -> Any:
        if type(value) in (list, tuple, set, frozenset):
            return value
        if type(value) is dict:
            return [*value, *value.values()]
        match value:
            case ModuleType():
                return [value.__name__, _members(value) if self._is_local(value) else None]
            case type():
                if not self._is_local(sys.modules.get(value.__module__)):
                    return [value.__module__, value.__qualname__]
                return [value.__qualname__, value.__bases__, _members(value)]
            case FunctionType():
                return self._function_parts(value)
            case CodeType():
                return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
            case GetSetDescriptorType() | MemberDescriptorType():
                return [value.__name__]
            case _lru_cache_wrapper():
                return [value.__wrapped__, *_remembered(value)]
        reduce = copyreg.dispatch_table.get(type(value))
        parts = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(parts, str):  # A global by name: a built-in function, say.
            return [parts, getattr(value, "__module__", None)]
        return [list(part) if isinstance(part, Iterator) else part for part in parts]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        scope = function.__globals__
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        if not self._is_local(sys.modules.get(scope.get("__name__", ""))):
            return [function.__module__, function.__qualname__, closure]
        codes = list(_with_nested(function.__code__))
        used = {name: scope[name] for code in codes for name in code.co_names if name in scope}
        imported = [module for code in codes for module in self._local_imports(code, scope)]
        defaults = [function.__defaults__, function.__kwdefaults__]
        return [function.__code__, defaults, closure, used, vars(function), imported]

    def _local_imports(self, code: CodeType, scope: dict[str, Any]) -> Iterator[ModuleType]:
        """Import the user's modules that some code imports, as it may not have been run yet."""
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (level.argval or _is_users_module(step.argval)):
                with suppress(ImportError):
                    yield __import__(step.argval, scope, None, names.argval, level.argval)
            elif step.opname == "IMPORT_NAME":
                self.files.update(library_paths(step.argval.partition(".")[0]))

    def _is_local(self, module: ModuleType | None) -> bool:
        file = getattr(module, "__file__", None)
        if file is None:
            return module is None or module.__name__ not in sys.stdlib_module_names
        if is_library(os.path.abspath(file)):
            self.files.update(library_paths(getattr(module, "__name__", "").partition(".")[0]))
            return False
        if os.path.isfile(file):
            self.files.add(os.path.abspath(file))
        return True


def _members(holder: object) -> dict[str, Any]:
    return {name: value for name, value in vars(holder).items() if name not in _BOOKKEEPING}


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _remembered(cached: object) -> Iterator[Any]:
    """Yield what a cached function has stored, perhaps from files that it no longer reads."""
    for held in gc.get_referents(cached):
        if held is not vars(cached):
            parts = [*held, *held.values()] if type(held) is dict else [held]
            # A bounded cache's links cannot be taken apart, but what they hold is listed too.
            yield from (part for part in parts if type(part).__name__ != "_lru_list_elem")


def _is_users_module(module: str) -> bool:
    found = find_spec(module.partition(".")[0])
    home = found and next(iter(found.submodule_search_locations or ()), found.origin)
    return bool(home and os.path.exists(home) and not is_library(os.path.abspath(home)))
