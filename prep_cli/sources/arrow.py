"""The leaves of nested Arrow columns: read them as text, and change their text or dictionaries."""

import json
from collections.abc import Callable, Collection, Iterator
from itertools import count, repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep_cli.sources.rows import ROLE_KEYS, SYSTEM_ROLES
from preprocessors.block import Integers, Mask
from preprocessors.errors import PrepError

_SYSTEM_TURN = f'"({"|".join(ROLE_KEYS)})": ?"({"|".join(SYSTEM_ROLES)})"'


class LeafCell(NamedTuple):
    """A value of a nested column. Sorting puts a batch's in the order of their rows' text."""

    row: int
    field: int
    place: tuple[int, ...]
    hole: int
    text: bytes | None
    path: str
    is_system: bool


class Leaf(NamedTuple):
    """The values of a batch at one path, with the way to each from its row."""

    values: Any
    path: str
    template: str
    """The path, with a `%d` for the index in each list."""
    owners: Integers
    steps: tuple[int | Integers, ...]
    """For a struct, which of its children is taken, and for a list, each value's index."""
    is_system: Mask
    """Whether each value is in a conversation's system prompt."""

    @property
    def type(self) -> Any:
        type_ = self.values.type
        return type_.value_type if pa.types.is_dictionary(type_) else type_

    @property
    def is_in_list(self) -> bool:
        return not all(isinstance(step, int) for step in self.steps)

    def texts(self) -> list[bytes | None]:
        values = self.values
        if pa.types.is_floating(values.type):  # As pandas stores whole numbers beside a null.
            spelt = (None if n is None or n != n else repr(n) for n in values.to_pylist())
            return [(text and text.removesuffix(".0").encode()) or None for text in spelt]
        strings = values.cast(pa.large_string())
        strings.validate(full=True)  # That it is UTF-8.
        return list(strings.cast(pa.large_binary()).to_pylist())

    def cells(self, field: int, first_hole: int, texts: list[bytes | None]) -> Iterator[LeafCell]:
        steps = [repeat(step) if isinstance(step, int) else step.tolist() for step in self.steps]
        indices = [step for step in steps if isinstance(step, list)]
        paths = map(self.template.__mod__, zip(*indices, strict=True) if indices else repeat(()))
        order = self.owners.tolist(), repeat(field), zip(*steps, strict=False), count(first_hole)
        return map(LeafCell, *order, texts, paths, self.is_system.tolist())


def leaves(batch: Any, paths: Collection[str] | None = None) -> Iterator[Leaf]:
    """Yield the leaves that have these paths, or all, in order. A list adds nothing to a path."""
    rows = np.arange(len(batch))
    for number, (name, column) in enumerate(zip(batch.schema.names, batch.columns, strict=True)):
        yield from _leaves(Leaf(column, name, _in_template(name), rows, (number,), rows < 0), paths)


def _leaves(leaf: Leaf, paths: Collection[str] | None) -> Iterator[Leaf]:
    column, path, template, owners, steps, is_system = leaf
    if paths is not None and not _leads_to(path, paths):
        return
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    if pa.types.is_struct(type_ := column.type):
        # Unlike `field`, `flatten` gives null inside a struct that is null.
        children = list(zip((field.name for field in type_), column.flatten(), strict=True))
        for name, child in children:
            is_string = not child.type.num_fields and "string" in str(child.type)
            if name in ROLE_KEYS and leaf.is_in_list and is_string:
                is_role = pc.is_in(child.cast(pa.string()), pa.array(SYSTEM_ROLES))
                is_system = is_system | is_role.to_numpy(zero_copy_only=False)
        for number, (name, child) in enumerate(children):
            names = f"{path}.{name}", f"{template}.{_in_template(name)}"
            yield from _leaves(Leaf(child, *names, owners, (*steps, number), is_system), paths)
    elif type_.num_fields:
        column = pa.concat_arrays([column])  # A slice of lists still has the values of the whole.
        if pa.types.is_fixed_size_list(type_):
            ends = np.arange(len(column) + 1) * type_.list_size
        else:
            ends = column.offsets.to_numpy()
        parents = np.repeat(np.arange(len(column)), np.diff(ends))
        steps = tuple(step if isinstance(step, int) else step[parents] for step in steps)
        steps += (np.arange(len(parents)) - ends[parents],)
        names = path, f"{template}[%d]"
        inside = Leaf(column.values, *names, owners[parents], steps, is_system[parents])
        yield from _leaves(inside, paths)
    elif paths is None or path in paths:
        if leaf.is_in_list and "json" in str(leaf.values.type):  # As `datasets` saves turns.
            is_role = pc.match_substring_regex(column, _SYSTEM_TURN).fill_null(False)
            is_system = is_system | is_role.to_numpy(zero_copy_only=False)
        yield leaf._replace(values=column, is_system=is_system)


Texts = Callable[[str, int], list[bytes]]
"""Gives a leaf's new texts, given its path and how many values it has."""


def with_texts(batch: Any, paths: Collection[str], texts: Texts) -> Any:
    """Return a batch with other text in these leaves. Nulls stay, and numbers become strings."""
    schema, named = batch.schema, zip(batch.schema.names, batch.columns, strict=True)
    columns = [_with_texts(column, name, paths, texts) for name, column in named]
    if (row_type := pa.struct(_retyped(schema, columns))) != pa.struct(schema):
        schema = pa.schema(row_type, _without_types(schema))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _with_texts(column: Any, path: str, paths: Collection[str], texts: Texts) -> Any:
    if not _leads_to(path, paths):
        return column
    type_ = column.type
    if isinstance(column, pa.ExtensionArray):
        storage = _with_texts(column.storage, path, paths, texts)
        if storage.type == type_.storage_type:
            return type_.wrap_array(storage)
    if isinstance(column, pa.ExtensionArray | pa.ListViewArray | pa.LargeListViewArray):
        advice = "Leave it out with --skip-field, or save it as plain lists."
        raise PrepError(f"the column {path} has the type {type_}, which prep cannot mask", advice)
    if pa.types.is_struct(type_):
        inner = (f"{path}.{field.name}" for field in type_)
        children = [_with_texts(column.field(n), at, paths, texts) for n, at in enumerate(inner)]
        fields = _retyped(type_, children)
        return pa.StructArray.from_arrays(children, fields=fields, mask=column.is_null())
    if type_.num_fields:
        return _with_items(column, lambda items: _with_texts(items, path, paths, texts))
    if path not in paths:
        return column
    new = texts(path, len(column))
    if type_ == pa.null():
        return column
    nulls = column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    strings = pa.array(new, pa.string(), nulls)
    return strings.cast(type_) if "string" in str(type_) or "binary" in str(type_) else strings


Change = Callable[[Any], Any]
"""Gives the array to put in place of another."""


def _with_items(column: Any, change: Change) -> Any:
    """Return a column of lists or maps with the array of their items changed."""
    column = pa.concat_arrays([column])  # A slice of lists still has the values of the whole.
    items = change(column.values)
    type_ = column.type if items.type == column.values.type else _list_of(column.type, items.type)
    buffers = column.buffers()[: type_.num_buffers]
    return pa.Array.from_buffers(type_, len(column), buffers, children=[items])


def _list_of(like: Any, item: Any) -> Any:
    if pa.types.is_map(like):
        return pa.map_(item.field(0), item.field(1))
    field, size = like.value_field.with_type(item), getattr(like, "list_size", -1)
    return pa.large_list(field) if pa.types.is_large_list(like) else pa.list_(field, size)


def change_dictionaries(column: Any, change: Change) -> Any:
    """Return a column with `change` applied to each dictionary array in it, at any depth."""
    type_ = column.type
    if pa.types.is_dictionary(type_):
        return change(column)
    if not type_.num_fields or "dictionary<" not in str(type_):
        return column
    if pa.types.is_struct(type_):
        children = [change_dictionaries(child, change) for child in column.flatten()]
        return pa.StructArray.from_arrays(children, fields=list(type_), mask=column.is_null())
    return _with_items(column, lambda items: change_dictionaries(items, change))


def without_unused(column: Any, used: Any = None) -> Any:
    """Return a dictionary array with only the values at the indices `used`, by default its own."""
    used = pc.unique(column.indices).drop_null().sort() if used is None else used
    indices = pc.index_in(column.indices, used).cast(column.type.index_type)
    values = column.dictionary.take(used)
    return pa.DictionaryArray.from_arrays(indices, values, ordered=column.type.ordered)


def is_ordered(types: object) -> bool:
    """Tell whether types include a dictionary whose order has a meaning."""
    return "ordered=1" in str(types)


def _without_types(schema: Any) -> dict[bytes, str] | None:
    """Return the metadata that still holds once a column has another type: pandas's index."""
    if not (pandas := schema.pandas_metadata):
        return None
    pandas["columns"] = [c for c in pandas["columns"] if c["field_name"] in pandas["index_columns"]]
    return {b"pandas": json.dumps(pandas)}


def _retyped(fields: Any, columns: list[Any]) -> list[Any]:
    return [field.with_type(column.type) for field, column in zip(fields, columns, strict=True)]


def _in_template(name: str) -> str:
    return name.replace("%", "%%").replace("\n", " ")


def _leads_to(path: str, paths: Collection[str]) -> bool:
    return path in paths or any(other.startswith(f"{path}.") for other in paths)
