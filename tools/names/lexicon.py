"""The lexicon of `names`: the word pieces of two multilingual models, and lists of words.

It starts wide, with the principal components of both models' embeddings. A first round of training
finds the few directions among those that matter, and only these are shipped. Spellings that differ
in case or accents share one entry.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from gold import Sentence, faker_list, faker_names
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from preprocessors.builtins.tagger.features import Tokens
from preprocessors.builtins.tagger.model import Model
from preprocessors.builtins.tagger.network import (
    LONGEST_PREFIX,
    LONGEST_SUFFIX,
    Lexicon,
    WindowNetwork,
    piece_keys,
)

BERT = "google-bert/bert-base-multilingual-cased", "3f076fdb1ab68d5b2880cb87a0886f315b8146f8"
XLM_R = "FacebookAI/xlm-roberta-base", "e73636d4f797dec63c3081bb6ed5c7b0bb3f2089"
COMPONENTS, WIDTH = 80, 32
"""How many numbers a wide entry has of each embedding, and how many a shipped entry has in all."""
SPREAD, LIMIT = 2.5, 15
"""The standard deviation and the bound of those numbers, which are integers."""
NARROW_SPREAD = 1.55
"""The same in the shipped lexicon. A larger one is more exact, and compresses less well."""
LABELS = "PER", "LOC", "ORG"
LEAST_COUNT = 4
"""A word gets an entry if the gold has it this often outside names of people."""


def build(sentences: list[Sentence]) -> Lexicon:
    """Return the wide lexicon. A suffix is spelt with ## before it, as BERT does."""
    lists = [faker_names("first"), faker_names("last"), faker_list("address", "cities|countries")]
    lists += [_words(sentences, labels) for labels in ([""], ["LOC", "ORG"])]
    (bert, bert_embeddings), (xlm_r, xlm_r_embeddings) = _bert(), _xlm_r()
    readable = filter(re.compile(r"(?:##)?[A-Za-zÀ-žА-џ]+").fullmatch, xlm_r)
    spellings = _single([*bert, *readable, *sum(lists, Counter())])
    pieces, first = np.unique(_keys(spellings), return_index=True)
    # In alphabetical order, rows that share a prefix are neighbours, and compress well.
    order = np.argsort([spellings[row].lower() for row in first], kind="stable")
    pieces, spellings = pieces[order], [spellings[row] for row in first[order]]

    gold = _tagged(sentences)
    columns = [
        _described(spellings, bert, bert_embeddings, gold, lists[:2]),
        _described(spellings, xlm_r, xlm_r_embeddings, gold, lists[:2]),
    ]
    for counts in lists:
        listed, by_key = _single(counts), Counter[int]()
        for key, word in zip(_keys(listed).tolist(), listed, strict=True):
            by_key[key] += counts[word]
        totals = np.array([by_key[key] for key in pieces.tolist()])
        columns.append(np.where(totals, 3 + np.log2(totals.clip(1, 64)), 0))
    is_suffix = np.char.startswith(spellings, "##")
    return Lexicon(pieces.astype(np.uint32), _table(np.column_stack((*columns, is_suffix))))


def condensed(model: Model) -> Model:
    """Return the model with a narrow lexicon, from which its first layer gets nearly the same."""
    assert model.network
    wide, weights = model.network.lexicon, model.network.weights
    vectors, width = wide.vectors[:-1].astype(np.float32), wide.vectors.shape[1]
    *layers, flags = np.split(weights["word"], [width, 2 * width])
    narrow, shorter = np.zeros((len(vectors), WIDTH)), []
    for is_suffix, layer in enumerate(layers):
        own = vectors[:, -1] == is_suffix
        outputs = vectors[own] @ layer
        squares, directions = np.linalg.eigh(outputs.T @ outputs / len(outputs))
        step = np.sqrt(squares[-WIDTH:].mean()) / NARROW_SPREAD
        narrow[own] = outputs @ directions[:, -WIDTH:] / step
        shorter.append(directions[:, -WIDTH:].T * step)
    lexicon = Lexicon(wide.pieces, _table(narrow, 127))
    return replace(
        model, network=WindowNetwork(lexicon, {**weights, "word": np.vstack((*shorter, flags))})
    )


def _table(vectors: np.ndarray, limit: int = LIMIT) -> np.ndarray:
    return np.pad(np.rint(vectors).clip(-limit, limit).astype(np.int8), ((0, 1), (0, 0)))


def _bert() -> tuple[list[str], np.ndarray]:
    """Return its pieces, commonest first, and their embeddings."""
    pieces = Path(_download(BERT, "vocab.txt")).read_text("utf-8").split("\n")[:-1]
    return pieces, _embeddings(BERT, "bert")


def _xlm_r() -> tuple[list[str], np.ndarray]:
    vocabulary = json.loads(Path(_download(XLM_R, "tokenizer.json")).read_bytes())["model"]["vocab"]
    pieces = [f"##{piece}".removeprefix("##▁") for piece, _ in vocabulary]
    return pieces, _embeddings(XLM_R, "roberta")


def _download(model: tuple[str, str], file: str) -> str:
    return hf_hub_download(model[0], file, revision=model[1])


def _embeddings(model: tuple[str, str], prefix: str) -> np.ndarray:
    with safe_open(_download(model, "model.safetensors"), "numpy") as file:
        embeddings = file.get_tensor(f"{prefix}.embeddings.word_embeddings.weight")
    embeddings -= embeddings.mean(axis=0)
    return embeddings / np.linalg.norm(embeddings, axis=1)[:, None]


def _described(
    wanted: list[str],
    spellings: list[str],
    embeddings: np.ndarray,
    gold: tuple[Tokens, np.ndarray],
    lists: list[Counter[str]],
) -> np.ndarray:
    """Return what one model knows of each wanted spelling, or of its longest known part."""
    row_of = {piece: row for row, piece in enumerate(spellings)}
    spellings = _single(spellings)
    embeddings = np.pad(embeddings[[row_of[piece] for piece in spellings]], ((1, 0), (0, 0)))
    is_capital = np.array([piece[0].isupper() for piece in spellings])
    is_upper = is_capital & np.char.isupper(spellings)

    # An entry has its commonest piece with a capital, and its commonest without. 0 means none.
    pieces, entry = np.unique(_keys(spellings), return_inverse=True)
    capital, lower, upper = np.zeros((3, len(pieces) + 1), int)
    for rows, chosen in (
        (capital, is_upper),
        (capital, is_capital & ~is_upper),
        (lower, ~is_capital),
        (upper, is_upper),
    ):
        commonest_last = np.flatnonzero(chosen)[::-1]
        rows[entry[commonest_last]] = 1 + commonest_last
    commonness = np.append([0], np.log(3 * len(entry) / np.arange(1000, 1000 + len(entry))))
    facts = np.column_stack([commonness[rows] for rows in (capital, lower, upper)])
    bare = Lexicon(pieces.astype(np.uint32), np.zeros((len(pieces) + 1, 0), np.int8))

    both = np.hstack((embeddings[capital], embeddings[lower], facts > 0), dtype=np.float32)
    predicted = np.hstack(
        (_from_gold(bare, *gold, both), _from_lists(bare, lists, both, capital > 0))
    )
    predicted = (predicted - predicted.mean(axis=0)) / predicted.std(axis=0)
    components = embeddings @ np.linalg.eigh(embeddings.T @ embeddings)[1][:, -COMPONENTS:]
    components /= components.std()
    vectors = np.column_stack((predicted, components[capital], components[lower], 0.6 * facts))

    # The 0 before a suffix makes it a proper one.
    tokens = _tokens([re.sub("^##", "0", piece) for piece in wanted])
    is_suffix, own = np.char.startswith(wanted, "##"), tokens.word_index[tokens.firsts]
    found = (np.array(bare.longest(tokens.words, is_suffix=flag))[:, own] for flag in (True, False))
    rows, sizes = np.where(is_suffix, *found)
    rest = tokens.words.sizes[own] - is_suffix - sizes
    return np.column_stack((SPREAD * vectors[rows], np.where(rest, 2 + rest.clip(max=5), 0)))


def _tokens(lines: list[str]) -> Tokens:
    return Tokens("".join(f"{line}\n" for line in lines))


def _keys(words: list[str]) -> np.ndarray:
    tokens = _tokens([word.removeprefix("##") for word in words])
    is_suffix = np.char.startswith(words, "##")
    starts, sizes = tokens.words.starts, tokens.words.sizes.clip(max=LONGEST_PREFIX)
    hashes = tokens.words.hash_letters(starts, starts + sizes)[tokens.word_index[tokens.firsts]]
    return np.where(is_suffix, *(piece_keys(hashes, is_suffix=flag) for flag in (True, False)))


def _tagged(sentences: list[Sentence]) -> tuple[Tokens, np.ndarray]:
    """Return the tokens, and for each, which of `LABELS` it has."""
    parts = [part for sentence in sentences for part in sentence]
    tokens = _tokens([" ".join(text for text, _ in sentence) for sentence in sentences])
    labels = np.zeros((len(tokens), len(LABELS)), bool)
    labels[~tokens.is_newline] = np.repeat(
        np.equal.outer([label for _, label in parts], LABELS),
        _tokens([text for text, _ in parts]).lengths,
        axis=0,
    )
    return tokens, labels


def _from_gold(
    lexicon: Lexicon, tokens: Tokens, labels: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """Predict, for each entry, how often its words are in an entity, and how often beside one."""
    before, after = np.roll(labels, 1, axis=0), np.roll(labels, -1, axis=0)
    outside, is_name = ~labels.any(axis=1, keepdims=True), labels[:, :1]
    is_capital = (tokens.words.shapes == 3)[tokens.word_index, None]
    targets = np.hstack(
        (
            labels,
            is_name & after[:, :1],
            is_name & before[:, :1],
            outside & after,
            outside & before[:, :1],
            outside & is_capital,
            outside & np.roll(is_capital, -1),
        )
    )
    counts, sums = np.zeros(len(features)), np.zeros((len(features), targets.shape[1]))
    for is_suffix in False, True:
        rows = lexicon.longest(tokens.words, is_suffix=is_suffix)[0][tokens.word_index]
        np.add.at(counts, rows, 1)
        np.add.at(sums, rows, targets)
    shares = np.sqrt(sums / counts.clip(1)[:, None])
    return _ridge(features, shares, np.log1p(counts))


def _from_lists(
    lexicon: Lexicon, lists: list[Counter[str]], features: np.ndarray, is_capital: np.ndarray
) -> np.ndarray:
    """Predict, for each entry, whether it is in each list."""
    listed = [np.append(np.isin(lexicon.pieces, _keys(_single(names))), 0) for names in lists]
    return _ridge(features, np.column_stack(listed), 0.1 + is_capital)


def _ridge(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = features.T * weights.astype(np.float32)
    gram = weighted @ features + 10 * np.eye(len(weighted), dtype=np.float32)
    return features @ np.linalg.solve(gram, weighted @ targets.astype(np.float32))


def _single(words: Iterable[str]) -> list[str]:
    """Return the words and suffixes that are one token, and that a lookup can find."""
    words = [word for word in words if word[:2] != "##" or len(word) <= 2 + LONGEST_SUFFIX]
    lengths = _tokens([word.removeprefix("##") for word in words]).lengths
    return [word for word, length in zip(words, lengths, strict=True) if length == 1]


def _words(sentences: list[Sentence], labels: list[str]) -> Counter[str]:
    text = " ".join(text for sentence in sentences for text, label in sentence if label in labels)
    counts = Counter(word.strip(",.") for word in text.lower().split())
    return Counter({word: n // LEAST_COUNT for word, n in counts.items() if n >= LEAST_COUNT})
