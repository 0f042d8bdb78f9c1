"""What a preprocessor is. Cache hits import this module, so it must not import numpy."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from preprocessors.errors import PrepError
from preprocessors.span import STAND_IN as STAND_IN
from preprocessors.span import Span as Span

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from preprocessors.block import Block, Integers, Scores, SpanColumns
    from preprocessors.device import ArrayModule
    from preprocessors.marked import MarkedBlock


DEFAULT_TEMPLATE = "<{label}_{n}>"


class Preprocessor:
    """The base class of every kind of preprocessor. A result must depend on its line alone.

    `__init__` takes the options as typed keyword arguments and is cheap; slow set-up belongs in
    `load`.
    """

    version: ClassVar[int] = 1
    """Raised whenever a built-in's results change. A plugin's code is tracked without it."""

    gpu: ClassVar[Literal["never", "on request", "preferred"]] = "never"
    """When `xp` is CuPy: never, under `--device gpu`, or under `--device auto` as well."""

    needs_cpu: bool = False
    """Provisional: a built-in's options overrule its `gpu`."""

    de_identifies: ClassVar[bool] = False
    """Provisional: a built-in finds what must be hidden, so the default is `--store masked`."""

    thread_safe: ClassVar[bool] = False
    """Provisional: one loaded built-in serves all cores from threads, as it releases the GIL."""

    neutral_options: ClassVar[tuple[str, ...]] = ()
    """Provisional: a built-in's options that cannot change its results, such as a batch size."""

    path_options: ClassVar[tuple[str, ...]] = ()
    """Provisional: a built-in's options that name files."""

    model_options: ClassVar[tuple[str, ...]] = ()
    """Provisional: a built-in's options that name a path if it exists, or else a model."""

    xp: ArrayModule = None
    """numpy or CuPy, set just before `load` so that it can upload what it needs once."""

    def files(self) -> Iterable[str | os.PathLike[str]]:
        """Name the data files that prep cannot see being read, such as by native code."""
        return ()

    def revision(self) -> str | None:
        """Provisional: identify what else decides a built-in's results, such as a model.

        Cache hits call this and `files`, so neither may use the network or fail. Return None if
        the model is not here: cached results then stand, and it is asked again after `load`.
        """
        return ""

    def load(self) -> None:
        """Get ready to work. Runs once per worker, and not at all on a cache hit."""

    def screen(self, texts: Sequence[str]) -> str | None:
        """Provisional: raise or warn if a model cannot read lines that are not plain ASCII."""
        return None


class Heading(NamedTuple):
    """Provisional: a kind of column, key or cue that gives its label to a whole value."""

    label: str
    name: str
    """A regular expression for its last words."""
    value: str
    """One that the whole value must match."""
    next_line: str
    """Likewise, if the value is on the line after a cue."""


def any_heading(headings: Iterable[Heading]) -> str:
    """Return a regular expression for the end of a text that one of these ends."""
    names = "|".join(heading.name for heading in headings)
    return names and rf"(?:\b|(?<=_)|(?![a-z]))(?:{names})[\W\d_]*\Z"


class Extractor(Preprocessor):
    """A preprocessor that finds spans. prep handles overlaps, masking, caching and progress.

    Write `extract`, or `extract_batch` if many lines at once are cheaper.
    """

    reads_escapes: ClassVar[bool] = False
    """Provisional: whether its batches or blocks have the escapes of JSON and HTML decoded."""

    def headings(self) -> Sequence[Heading]:
        """Provisional: return a built-in's headings. It is called before `load`."""
        return ()

    def extract(self, text: str) -> Iterable[Span]:
        """Return the spans of one line, in any order. They may overlap."""
        raise NotImplementedError(f"{type(self).__name__} defines no extract(text)")

    def extract_batch(self, texts: Sequence[str], xp: ArrayModule) -> Iterable[Iterable[Span]]:
        """Return the spans of each line, in order. `xp` is numpy or CuPy."""
        return map(self.extract, texts)

    def extract_block(self, block: Block, xp: ArrayModule) -> SpanColumns:
        """Provisional: return the spans of megabytes of lines at once, as host arrays."""
        from preprocessors.block import SpanColumns

        return SpanColumns.of(self.extract_batch(block.lines, xp))


class KernelExtractor(Extractor):
    """Provisional: an extractor that can hand its spans to the kernel, without numpy."""

    labels: tuple[str, ...]

    def extract_packed(self, lines: bytes) -> bytes | None:
        """Return the spans as the kernel packs them, or None. It may be called before `load`."""
        raise NotImplementedError


class FieldExtractor(Extractor):
    """Provisional: an extractor whose spans count in only one field of a table.

    The field is read from the unloaded instance, which a plugin has only if passed as an object.
    """

    name: str
    """The field, as --field names it."""


class Allowlist(Preprocessor):
    """Provisional: a built-in that says which of the extractors' spans stay unmasked.

    It is asked before overlaps are merged, and its answers are not cached.
    """

    def allows_block(self, values: Block) -> Iterable[bool]:
        """Tell whether each span stays, given a line with the text of each."""
        raise NotImplementedError


class Rewriter(Preprocessor):
    """A preprocessor that changes the masked text. The placeholders come out as they went in.

    Write `rewrite`, or `rewrite_batch` if many lines at once are cheaper.
    """

    def rewrite(self, text: str) -> str:
        """Return one line, changed and still one line."""
        raise NotImplementedError(f"{type(self).__name__} defines no rewrite(text)")

    def rewrite_batch(self, texts: Sequence[str], xp: ArrayModule) -> Iterable[str]:
        """Return each line rewritten, in order. `xp` is numpy or CuPy."""
        return map(self.rewrite, texts)

    def rewrite_block(self, lines: Sequence[str], xp: ArrayModule) -> Iterable[str]:
        """Provisional: rewrite megabytes of lines at once, and keep every `STAND_IN`."""
        return self.rewrite_batch(lines, xp)


class Encoder(Preprocessor):
    """A preprocessor that turns the finished text into ids. Write `encode`, or `encode_batch`."""

    pad_id: int = 0
    """What batches are padded with. This and the next three may be set as late as `load`."""

    unknown_id: int | None = None
    """If there is one, prep reports how often it occurs."""

    end_id: int | None = None
    """What follows each record when ids are packed."""

    id_count: int | None = None
    """How many rows a model's embedding needs."""

    template: str = DEFAULT_TEMPLATE
    """Provisional: how `decode` is to spell placeholders. `Corpus.encoder` sets it."""

    def encode(self, text: str) -> Sequence[int]:
        """Return the ids of a line, or of a table's whole row: each from 0 to 2**31 - 1."""
        raise NotImplementedError(f"{type(self).__name__} defines no encode(text)")

    def encode_batch(self, texts: Sequence[str], xp: ArrayModule) -> Iterable[Sequence[int]]:
        """Return the ids of each line, in order. `xp` is numpy or CuPy."""
        return map(self.encode, texts)

    def encode_block(self, block: MarkedBlock, xp: ArrayModule) -> tuple[Integers, Integers]:
        """Provisional: return the ids of megabytes of lines, end to end, and each line's count."""
        raise NotImplementedError

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text that ids stand for, as far as they tell. It is optional."""
        raise NotImplementedError(f"{type(self).__name__} defines no decode(ids)")

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a tokenizer with these ids, for transformers to load. It is optional."""
        raise NotImplementedError(f"{type(self).__name__} defines no save(folder)")


class Check(NamedTuple):
    """Provisional: one measure of each record of a block, and whether it lets that record pass."""

    values: NDArray[Any]
    passes: NDArray[Any]


class Filter(Preprocessor):
    """A preprocessor that decides which records are read. It gets each one whole and unmasked.

    Write `keep`, or `score` and `accept`: scores are cached, so a new threshold costs nothing.
    """

    thresholds: ClassVar[tuple[str, ...] | None] = None
    """The options that `score` does not depend on. By default, those that only `accept` reads."""

    score_type: ClassVar[str] = "<f8"
    """Provisional: the numpy type in which what `score_block` gives is cached."""

    def keep(self, text: str) -> bool:
        """Tell whether a record stays. A table's row may have newlines."""
        raise NotImplementedError(f"{type(self).__name__} defines no keep(text) or score(text)")

    def score(self, text: str) -> float:
        """Return a number for one record."""
        return self.keep(text)

    def score_batch(self, texts: Sequence[str], xp: ArrayModule) -> Iterable[float]:
        """Return the score of each record, in order. `xp` is numpy or CuPy."""
        return map(self.score, texts)

    def accept(self, score: float) -> bool:
        """Tell whether a record with this score stays."""
        return bool(score)

    def score_block(self, block: Block, xp: ArrayModule) -> Scores:
        """Provisional: return a row of numbers for each of megabytes of records."""
        raise NotImplementedError

    def check_block(self, scores: Scores) -> dict[str, Check]:
        """Provisional: judge those rows by the thresholds. A record must pass every check."""
        raise NotImplementedError


class RowFilter(Filter):
    """Provisional: a filter that may judge a table's row by any of its fields, masked or not."""

    fields: tuple[str, ...] = ()
    """What it gets in place of the record, if any. They are read from the unloaded instance."""


class ComparingFilter(Filter):
    """Provisional: a filter that compares the two sides of a pair, or a record with all others."""

    sees: Literal["original", "masked", "pair"] = "original"
    """What it gets. A pair is a line with `SIDE_BREAK` between two sides."""

    similarity: float | None = None
    """If its scores are hashes by which prep finds duplicates, the share in which copies agree."""

    against: str | None = None
    """A file of items that it compares with. Its check `item` has the number of the one found."""

    read_items: Callable[[str, str | None], tuple[Block, bool]]
    """Set before `load`: gives a file's lines or a table's field, and whether it is a table."""

    warning: str | None = None
    """What every user of its results is to be told. It may be set as late as `load`."""


class Stateful(Preprocessor):
    """A second base class, for a preprocessor of any kind whose state `prep fit` learns.

    Fitting calls `count` for each block of lines, on all cores, `merge` on the counts in the order
    of the blocks, and `finish`. It does not call `load`.
    """

    path_options: ClassVar[tuple[str, ...]] = ("state",)

    state_errors: ClassVar[tuple[type[Exception], ...]] = ()
    """Provisional: the errors from `load` that mean a damaged state, and not faulty code."""

    fitted: Any = None
    """What `finish` returned, as JSON gives it back. Set from the state file before `load`."""

    def __init__(self, *, state: str | os.PathLike[str]) -> None:
        self.state = state
        """The state file. A subclass with options of its own sets it too."""

    def count(self, texts: Sequence[str]) -> Any:
        """Return what there is to learn from these lines, as anything that can be pickled."""
        raise NotImplementedError(f"{type(self).__name__} defines no count(texts)")

    def count_block(self, block: MarkedBlock) -> Any:
        """Provisional: do as `count`, with the placeholders known."""
        return self.count(block.unmarked)

    def merge(self, counts: Any, more: Any) -> Any:
        """Return both together. It may change `counts`. The default adds them up."""
        if isinstance(counts, Counter):
            counts.update(more)  # Unlike +=, this does not visit every key.
        elif isinstance(counts, list | int | float) or hasattr(counts, "dtype"):
            counts += more
        else:
            advice = "Write merge(self, counts, more), which returns both together."
            raise PrepError(
                f"its counts are a {type(counts).__name__}, and it has no merge", advice
            )
        return counts

    def finish(self, counts: Any, kept: Any) -> Any:
        """Return the state, made of what JSON has. `kept` is the saved one, under --keep-state."""
        raise NotImplementedError(f"{type(self).__name__} defines no finish(counts, kept)")

    def describe(self, fitted: Any) -> str:
        """Return a few words on a state, for the summary of `prep fit`."""
        return ""


class Plain(Preprocessor):
    """A wrapper around an object that has only `preprocess(sentence) -> (text, entities)`."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def files(self) -> Iterable[str | os.PathLike[str]]:
        return self.target.files() if callable(getattr(self.target, "files", None)) else ()

    def preprocess(self, sentence: str) -> Any:
        return self.target.preprocess(sentence)
