"""The `tokenizer` encoder. Cache hits import this module, so libraries load late."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Sequence
from itertools import count, product, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from preprocessors.builtins.vocabulary import check_ids
from preprocessors.contract import STAND_IN, Encoder
from preprocessors.errors import PrepError, UsageError, require_extra
from preprocessors.helpers import hub
from preprocessors.labels import PII_LABELS, RULES_LABELS, check_label

if TYPE_CHECKING:
    from preprocessors.block import Integers
    from preprocessors.device import ArrayModule
    from preprocessors.marked import MarkedBlock


FILE, CONFIG = "tokenizer.json", "tokenizer_config.json"
LABELS = (*RULES_LABELS, "PER", "ORG", "LOC", "MISC")

_SENTINEL = "\ufdd0placeholder\ufdd0"
"""An added token that replaces every placeholder while encoding. No text should have U+FDD0."""

_NAMES = {
    "pad_token": "[PAD] <pad> <|pad|>",
    "eos_token": "<|endoftext|> <|end_of_text|> <｜end▁of▁sentence｜> <eos> </s> [SEP]",
    "bos_token": "<|begin_of_text|> <｜begin▁of▁sentence｜> <bos> <s>",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK] <mask>",
}
"""What special tokens are usually called, for the roles that tokenizer_config.json leaves out."""


class Tokenizer(hub.UsesHubModel, Encoder):
    """Encode with a Hugging Face tokenizer: `model` is its name, its folder or a tokenizer.json.

    Placeholders are encoded as any other text is, so every id is the model's own. `special_tokens`
    adds the model's [CLS] and the like. With `parse_special`, text such as <|im_start|> becomes its
    special token.

    With `placeholders=tokens`, each placeholder is one new id, so the model's embedding must grow.
    Each label of `rules` and `ner`, and each of `labels`, gets `per_label` ids. Placeholders with
    higher numbers share one more id.
    """

    version = 4
    thread_safe = True
    layout = hub.ModelLayout(extra="tokenizer", files=(FILE,), needed=((FILE,),))

    def __init__(
        self,
        *,
        model: str,
        labels: Sequence[str] = (),
        per_label: int = 20,
        special_tokens: bool = True,
        placeholders: str = "text",
        parse_special: bool = False,
    ) -> None:
        for label in labels:
            check_label("tokenizer", label)
        if per_label < 1:
            raise UsageError(f"tokenizer: per_label={per_label} is not valid", "Give 1 or more.")
        if placeholders not in ("tokens", "text"):
            message = f"tokenizer: placeholders={placeholders} is not valid"
            raise UsageError(message, "Give tokens or text.")
        if labels and placeholders == "text":
            message = "tokenizer: labels= gives ids to placeholders, and they are encoded as text"
            raise UsageError(message, "Add placeholders=tokens, or leave labels= out.")
        self.model = model
        self.placeholders = placeholders
        self.labels = tuple(dict.fromkeys([*LABELS, *labels] if placeholders == "tokens" else ()))
        self.per_label = per_label
        self.special_tokens = special_tokens
        self.parse_special = parse_special

    def revision(self) -> str | None:
        return "" if self._is_file() else super().revision()

    def files(self) -> Sequence[str | Path]:
        paths = [os.path.expanduser(self.model)] if self._is_file() else super().files()
        return [file for path in paths for file in (path, Path(path).with_name(CONFIG))]

    def load(self) -> None:
        require_extra("tokenizer", "tiktoken", "tokenizers")
        import tokenizers

        from preprocessors.builtins.byte_pairs import quick_encoder

        named = os.path.expanduser(self.model)
        path = self._path = named if self._is_file() else str(self._fetch_folder(CONFIG) / FILE)
        try:
            native = self._native = tokenizers.Tokenizer.from_file(path)
        except Exception as error:  # The library raises plain Exception.
            advice = "Name a tokenizer.json, as save_pretrained writes it."
            raise PrepError(f"tokenizer: cannot read {path}: {error}", advice) from None
        padding = native.padding
        native.no_padding()
        native.no_truncation()
        native.encode_special_tokens = not self.parse_special
        added = native.get_added_tokens_decoder()
        self._specials = {n: token.content for n, token in added.items() if token.special}
        self._has_special = re.compile("|".join(map(re.escape, self._specials.values())) or "(?!)")
        saved = json.loads(Path(path).read_bytes())
        known = saved["model"]["vocab"]
        known = {*(known.values() if isinstance(known, dict) else range(len(known))), *added}
        taken = {*known, *native.encode("").ids}
        self._first = max(*taken, padding["pad_id"] if padding else 0) + 1
        self.id_count = self._first + len(self.labels) * (self.per_label + 1)
        self.unknown_id = self._known(getattr(native.model, "unk_token", None), "<unk>")
        self._configured = self._read_config(Path(path).with_name(CONFIG))
        self.end_id = self._known(self._special("eos_token"))
        if (pad_id := self._known(self._configured.get("pad_token"))) is None:
            pad_id = padding["pad_id"] if padding else self._known(*_NAMES["pad_token"].split())
        if pad_id is None and self.placeholders == "text":
            pad_id = self.end_id or 0
        self.pad_id = self.id_count if pad_id is None else pad_id
        self.id_count += pad_id is None
        self._has_holes = len(known) < self._first
        if self._has_holes:
            native.model = tokenizers.Tokenizer.from_str(self._with_vocabulary([_SENTINEL])).model
        normalized = self.placeholders == "tokens" and _keep_spaces(native)
        native.add_tokens([tokenizers.AddedToken(_SENTINEL, normalized=normalized)])
        self._sentinel_id = self._known(_SENTINEL) or 0
        if self._sentinel_id in taken:
            message = f"tokenizer: {path} gives the id {self._sentinel_id} to no token, but uses it"
            raise PrepError(message, "List that token under added_tokens in a copy of the file.")
        if isinstance(native.model, tokenizers.models.BPE):
            native.model.dropout = None  # It splits words at random, for training.
        # Llama's normalizer starts each stretch of text with a space, also after a placeholder.
        self._adds_space = "  " in native.decode(native.encode(f"{_SENTINEL} a").ids)
        self._quick = quick_encoder(saved, (_SENTINEL, self._sentinel_id), self.parse_special)
        framed = native.encode(_SENTINEL, add_special_tokens=self.special_tokens).ids
        self._frame = framed[: (at := framed.index(self._sentinel_id))], framed[at + 1 :]
        """The special ids before and after each line's own."""

    def _read_config(self, path: Path) -> dict[str, str | None]:
        """Return the token of each role that the config names. A null says that there is none."""
        try:
            config = json.loads(path.read_bytes()) if path.exists() else {}
            given = {role: token for role, token in config.items() if role in _NAMES}
            tokens = {role: t["content"] if isinstance(t, dict) else t for role, t in given.items()}
        except (OSError, ValueError, AttributeError, KeyError) as error:
            advice = "Fetch or save the tokenizer again."
            raise PrepError(f"tokenizer: cannot read {path}: {error}", advice) from None
        for role in "eos_token", "pad_token":
            if (token := tokens.get(role)) and self._known(token) is None:
                message = f"tokenizer: {path} has the {role} {token!r}, which {self._path} lacks"
                raise PrepError(message, "Correct it, or give each tokenizer its own folder.")
        return tokens

    def encode(self, text: str) -> list[int]:
        """Return a line's ids. Any text that looks like a known placeholder counts as one."""
        from preprocessors.marked import MarkedBlock

        kinds = product(self.labels, range(self.per_label, 0, -1))
        by_spelling = {self._format(label, n): (label, n) for label, n in kinds}
        block = MarkedBlock.guess(text, by_spelling, self.template)
        block.kinds = {name: by_spelling[name] for name in block.kinds}
        return list(self.encode_block(block, self.xp)[0].tolist())

    def encode_block(self, block: MarkedBlock, xp: ArrayModule) -> tuple[Integers, Integers]:
        import numpy as np

        if self.placeholders == "text":
            lines, placeholders = block.unmarked, []
        else:
            lines = [line.replace(STAND_IN, _SENTINEL) for line in block.lines_around]
            placeholders = block.placeholders
        by_line: list[Any] = list(map(self._quick, lines)) if self._quick else [None] * len(lines)
        if any(self._frame):
            before, after = (np.array(ids, np.uint32) for ids in self._frame)
            by_line = [
                ids if ids is None else np.concatenate((before, ids, after)) for ids in by_line
            ]
        rows = [row for row, ids in enumerate(by_line) if ids is None]
        encoded = self._native.encode_batch_fast(
            [lines[row] for row in rows], add_special_tokens=self.special_tokens
        )
        for row, encoding in zip(rows, encoded, strict=True):
            by_line[row] = np.array(self._without_specials(encoding, lines[row]), np.uint32)
        ids = np.concatenate([np.zeros(0, np.uint32), *by_line]).astype(np.int32)
        id_of = {name: self._id_of(name, *block.kinds[name]) for name in set(placeholders)}
        ids[ids == self._sentinel_id] = [id_of[name] for name in placeholders]
        return ids, np.fromiter(map(len, by_line), np.int64, len(by_line))

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text of these ids, without special tokens."""
        numbers = [number for number in map(int, ids) if number != self.pad_id]
        check_ids(numbers, self.id_count or 0)
        shown = [number if number < self._first else self._sentinel_id for number in numbers]
        text, *pieces = self._native.decode(shown).split(_SENTINEL)
        added = (divmod(n - self._first, self.per_label + 1) for n in numbers if n >= self._first)
        for (label, n), piece in zip(added, pieces, strict=True):
            text += self._format(self.labels[label], n + 1)
            text += piece.removeprefix(" ") if self._adds_space else piece
        return str(text)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the tokenizer with a token for each new id, for `AutoTokenizer` to load."""
        import tokenizers

        added = self._added_tokens()
        saved = tokenizers.Tokenizer.from_str(self._with_vocabulary(added))
        saved.no_padding()
        saved.no_truncation()
        if normalized := self.placeholders == "tokens" and _keep_spaces(saved):
            spellings = starmap(self._format, product(self.labels, range(1, self.per_label + 2)))
            added += [token for token in spellings if self._known(token) is not None]
        saved.add_tokens([tokenizers.AddedToken(token, normalized=normalized) for token in added])
        config = {role: self._special(role) for role in _NAMES} | {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "pad_token": saved.id_to_token(self.pad_id),
            "unk_token": None if self.unknown_id is None else saved.id_to_token(self.unknown_id),
        }
        os.makedirs(folder, exist_ok=True)
        saved.save(os.path.join(folder, FILE))
        Path(folder, CONFIG).write_text(json.dumps(config, indent=2))

    def _added_tokens(self) -> list[str]:
        """Return a token for each new id. A spelling that has an id already gets a filler."""
        tokens: dict[str, None] = {}
        for label, n in product(self.labels, range(1, self.per_label + 2)):
            token = self._format(label, n)
            is_taken = token in tokens or self._known(token) is not None
            tokens[f"<|unused_{label}_{n}|>" if is_taken else token] = None
        return [*tokens, "<|pad|>"] if self.pad_id >= self._first else [*tokens]

    def _with_vocabulary(self, tokens: list[str]) -> str:
        """Return the tokenizer.json, changed if need be so that these tokens get the next ids.

        The library numbers a new token by how many there are, which is a taken id if the ids have
        a hole. A token that the model already has keeps the model's id.
        """
        saved = json.loads(Path(self._path).read_bytes())
        if self._has_holes and isinstance(vocabulary := saved["model"]["vocab"], dict):
            vocabulary.update(zip(tokens, count(self._first)))  # Unigram's is a list.
        return json.dumps(saved)

    def _special(self, role: str) -> str | None:
        usual = (name for name in _NAMES[role].split() if name in self._specials.values())
        return self._configured.get(role, next(usual, None)) or None

    def _without_specials(self, encoding: Any, line: str) -> Any:
        """Return the ids, with the unknown one for a special token that Unigram has found."""
        unknown = self.unknown_id
        if unknown is None or self.parse_special or not self._has_special.search(line):
            return encoding.ids
        pairs = zip(encoding.ids, encoding.special_tokens_mask, strict=True)
        return [unknown if n in self._specials and not is_added else n for n, is_added in pairs]

    def _id_of(self, placeholder: str, label: str, n: int) -> int:
        if (known := self._known(placeholder)) is not None:
            return known
        if label not in self.labels:
            family = PII_LABELS if label in PII_LABELS else (label,)
            wanted = [name for name in dict.fromkeys([*self.labels, *family]) if name not in LABELS]
            advice = f"Give it labels={','.join(wanted)}, or placeholders=text."
            raise PrepError(f"it has no ids for the label {label}", advice)
        place = min(max(n, 1) - 1, self.per_label)
        return self._first + self.labels.index(label) * (self.per_label + 1) + place

    def _known(self, *tokens: Any) -> int | None:
        found = (self._native.token_to_id(token) for token in tokens if isinstance(token, str))
        return next((number for number in found if number is not None), None)

    def _format(self, label: str, n: int) -> str:
        return self.template.format(label=label, n=n)

    def _is_file(self) -> bool:
        return self.model.endswith(".json") or os.path.isfile(self.model)


def _keep_spaces(tokenizer: Any) -> bool:
    """Make a SentencePiece tokenizer keep the spaces around added tokens. Tell whether it is one.

    As stored, it drops the space before such a token and invents one after it. The tokens must be
    added as `normalized`, so that only the line's end is stripped. Other text keeps its ids.
    """
    from tokenizers import Regex, normalizers, pre_tokenizers

    if not tokenizer.pre_tokenizer:
        return False
    stored = json.loads(tokenizer.pre_tokenizer.__getstate__())
    *before, last = stored.get("pretokenizers") or [stored]
    normalizer = tokenizer.normalizer or normalizers.Sequence([])
    if (
        last.get("prepend_scheme") not in ("always", "first")
        or before not in ([], [{"type": "WhitespaceSplit"}])
        or normalizer.normalize_str(_SENTINEL) != _SENTINEL
    ):
        return False
    if before:
        tidy = [normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip(left=False)]
        tokenizer.normalizer = normalizers.Sequence([normalizer, *tidy])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(last["replacement"], "first", last["split"])
    return True
