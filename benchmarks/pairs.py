#!/usr/bin/env python3
"""Fit the weights of `pairs`, and score it on crawled pairs and on news.

    pairs.py CRAWL_FOLDER NEWS_FOLDER

CRAWL_FOLDER has files `paracrawl.en-<code>.tsv.gz` of English, translation and judgement. V and F
are good, A and L are junk, and the rest do not count. The score is the mean of the shares of good
kept and junk dropped, over languages. NEWS_FOLDER is as for language.py, and is not fitted on.
"""

import gzip
import sys
import time
from pathlib import Path

import numpy as np
from language import read_news

from preprocessors.block import Block
from preprocessors.breaks import SIDE_BREAK
from preprocessors.builtins.filters.pair_features import Features, measure_pairs
from preprocessors.builtins.filters.pairs import TranslationPairs

IS_GOOD = {"V": True, "F": True, "A": False, "L": False}
WITHOUT_ENGLISH = [
    ("de", "fr"),
    ("es", "pt"),
    ("ru", "uk"),
    ("ar", "hi"),
    ("zh", "ja"),
    ("ko", "de"),
]

Crawl = dict[str, tuple[list[list[str]], np.ndarray]]
"""For each language, its pairs and which of them are good."""


def read_crawl(folder: Path) -> Crawl:
    crawl = {}
    for path in sorted(folder.glob("paracrawl.en-*.tsv.gz")):
        lines = gzip.decompress(path.read_bytes()).decode().split("\n")[:-1]
        rows = [row for row in (line.split("\t") for line in lines) if row[2] in IS_GOOD]
        code = path.name.split(".")[1].removeprefix("en-")
        crawl[code] = [row[:2] for row in rows], np.array([IS_GOOD[row[2]] for row in rows])
    return crawl


def kept(pairs, *languages: str) -> np.ndarray:
    """Tell which pairs the filter keeps, with its defaults."""
    lines = (SIDE_BREAK.join(side.encode() for side in sides) + b"\n" for sides in pairs)
    stage = TranslationPairs(languages=languages)
    stage.load()
    return stage.check_block(stage.score_block(Block(b"".join(lines)), np))["score"].passes


def feature_rows(pairs: list[list[str]], code: str) -> np.ndarray:
    """Return each pair's features and a 1 for the bias, or NaN if it is dropped without them."""
    languages = TranslationPairs(languages=("en", code)).languages
    features = measure_pairs([side for sides in pairs for side in sides], languages)
    return np.column_stack((*features, np.ones(len(pairs))))


def fit(examples: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Fit a logistic model by Newton's method. Each language's good and junk weigh the same."""
    rows, is_good = map(np.concatenate, zip(*examples, strict=True))
    shares = [np.where(good, 0.5 / good.mean(), 0.5 / (~good).mean()) for _, good in examples]
    importance = np.concatenate(shares) * ~np.isnan(rows[:, 0])
    rows, weights = np.nan_to_num(rows), np.zeros(rows.shape[1])
    for _ in range(20):  # Adding `weights` and the identity is an L2 penalty.
        predicted = 1 / (1 + np.exp(-rows @ weights))
        gradient = rows.T @ (importance * (predicted - is_good)) + weights
        hessian = rows.T * (importance * predicted * (1 - predicted)) @ rows + np.eye(len(weights))
        weights -= np.linalg.solve(hessian, gradient)
    return weights


def report(title: str, verdicts: dict[str, np.ndarray], crawl: Crawl) -> None:
    shares = {
        code: (100 * verdicts[code][is_good].mean(), 100 * (~verdicts[code][~is_good]).mean())
        for code, (_, is_good) in crawl.items()
    }
    shares["mean"] = np.mean(list(shares.values()), axis=0)
    print(f"\n{title:24} score  good kept  junk dropped")
    for code, (good, junk) in shares.items():
        print(f"{code:24} {(good + junk) / 2:5.1f} {good:10.1f} {junk:13.1f}")


def score_crawl(crawl: Crawl) -> None:
    examples = {code: (feature_rows(pairs, code), good) for code, (pairs, good) in crawl.items()}
    *weights, bias = fit(list(examples.values())).round(2).tolist()
    print(f"WEIGHTS = {Features(*weights)}\nBIAS = {bias}")
    left_out = {
        code: rows @ fit([examples[other] for other in examples if other != code]) >= 0
        for code, (rows, _) in examples.items()
    }
    report("that language left out", left_out, crawl)
    began = time.process_time()
    shipped = {code: kept(pairs, "en", code) for code, (pairs, _) in crawl.items()}
    speed = sum(map(len, shipped.values())) / (time.process_time() - began)
    report("the filter's weights", shipped, crawl)
    print(f"{speed:,.0f} pairs a CPU second")


def score_news(news: dict[str, list[str]]) -> None:
    """Print the shares of true pairs kept, and of pairs that are one line off dropped."""
    print("\nnews    true kept  shifted dropped   in the other order")
    for first, second in [*(("en", code) for code in news if code != "en"), *WITHOUT_ENGLISH]:
        ours, theirs = news[first], news[second]
        true = list(zip(ours, theirs, strict=True))
        shifted = list(zip(ours, theirs[1:], strict=False))
        shares = [
            kept(true, first, second).mean(),
            1 - kept(shifted, first, second).mean(),
            kept(map(reversed, true), second, first).mean(),
            1 - kept(map(reversed, shifted), second, first).mean(),
        ]
        print(f"{first},{second}", *(f"{100 * share:11.1f}" for share in shares))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    score_crawl(read_crawl(Path(sys.argv[1])))
    score_news(read_news(Path(sys.argv[2])))
