#!/usr/bin/env python3
"""Compare `pii` with Presidio and detect-secrets: `pii.py GOLD_FOLDER PROSE`.

Needs presidio-analyzer, detect-secrets and Faker, but no model and no network. GOLD_FOLDER has
JSONL files of `text` and `entities`. PROSE is text with next to no identifiers.
"""

import base64
import json
import random
import string
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from statistics import mean

import numpy as np
import tldextract
from detect_secrets.core.scan import _process_line_based_plugins
from detect_secrets.settings import default_settings
from faker import Faker
from faker.config import AVAILABLE_LOCALES
from presidio_analyzer import PatternRecognizer, predefined_recognizers

from preprocessors.block import Block
from preprocessors.builtins.pii import Pii
from preprocessors.builtins.rules import Rules

Ranges = list[tuple[int, int]]
Tool = Callable[[list[str]], list[Ranges]]
Case = tuple[str, Ranges]

FAKER_CUES = {
    "ssn": "ID",
    "vat_id": "VAT",
    "license_plate": "plate",
    "phone_number": "phone",
    "street_address": "address",
}


def prep(extractor: Pii | Rules) -> Tool:
    def find(lines: list[str]) -> list[Ranges]:
        spans = extractor.extract_block(Block.of(lines), np).by_line(len(lines))
        return [[(span.start, span.end) for span in line] for line in spans]

    extractor.load()
    return find


def presidio(threshold: float) -> Tool:
    """All its pattern recognizers of every country and its phones, less dates and URLs."""
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)  # stay offline
    recognizers = [predefined_recognizers.PhoneRecognizer()]
    for name, kind in vars(predefined_recognizers).items():
        is_pattern = isinstance(kind, type) and issubclass(kind, PatternRecognizer)
        if is_pattern and name not in ("DateRecognizer", "UrlRecognizer"):
            with suppress(TypeError):  # a base class
                recognizers.append(kind())

    def find(line: str) -> Ranges:
        found = (hit for r in recognizers for hit in r.analyze(line, r.supported_entities, None))
        return [(hit.start, hit.end) for hit in found if hit.score >= threshold]

    return lambda lines: [find(line) for line in lines]


def detect_secrets(lines: list[str]) -> list[Ranges]:
    """Its default plugins and filters. It gives no offsets, so a hit hides the whole line."""
    with default_settings() as settings:
        settings.disable_filters(
            "detect_secrets.filters.common.is_ignored_due_to_verification_policies"  # stay offline
        )
        hits = (any(_process_line_based_plugins([(1, line)], "a.yaml")) for line in lines)
        return [[(0, len(line))] * hit for line, hit in zip(lines, hits, strict=True)]


def read_gold(path: Path) -> list[Case]:
    cases = map(json.loads, path.read_bytes().splitlines())
    return [(c["text"], [(e["start"], e["end"]) for e in c["entities"]]) for c in cases]


def place(template: str, value: str) -> Case:
    before, after = template.split("…")
    return before + value + after, [(len(before), len(before + value))]


def fake_values(method: str) -> Iterator[str]:
    """Yield ten values in the format of each country that Faker knows."""
    fakers = (Faker(locale) for locale in sorted(AVAILABLE_LOCALES))
    by_format = {type(getattr(f, method).__self__): f for f in fakers if hasattr(f, method)}
    for faker in by_format.values():
        faker.seed_instance(1)
        yield from (getattr(faker, method)().replace("\n", ", ") for _ in range(10))


def made_up_secrets() -> Iterator[Case]:
    rng = random.Random(0)

    def text(length: int, characters: str = string.ascii_letters + string.digits) -> str:
        return "".join(rng.choices(characters, k=length))

    def encoded(data: bytes) -> str:
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    prefixes = {"ghp_": 36, "glpat-": 20, "sk_live_": 24, "AIza": 35, "npm_": 36, "hf_": 34}
    for _ in range(50):
        claims = [b'{"alg":"HS256"}', json.dumps({"sub": text(8)}).encode(), rng.randbytes(32)]
        tokens = [prefix + text(length) for prefix, length in prefixes.items()]
        tokens += [
            "AKIA" + text(16, string.ascii_uppercase + "234567"),
            ".".join(map(encoded, claims)),
        ]
        yield from (place("it fails with … since Monday", token) for token in tokens)
        for template in "DB_PASSWORD=…", '{"password": "…"}', "my password is …", "mysql://a:…@db":
            yield place(template, text(12))
        yield place("Authorization: Bearer …", text(32))
        yield place("…", base64.b64encode(rng.randbytes(48)).decode())


def readable(tool: Tool, cases: list[Case], counts: Callable[[str], bool] = str.isalnum) -> float:
    """Return the percentage of the counted characters in the cases' ranges that nothing hides."""
    found = tool([text for text, _ in cases])
    return 100 * mean(
        not any(start <= i < end for start, end in hidden)
        for (text, ranges), hidden in zip(cases, found, strict=True)
        for first, last in ranges
        for i in range(first, last)
        if counts(text[i])
    )


def main(gold: Path, prose: list[str]) -> None:
    tools = {
        "pii": prep(Pii()),
        "rules": prep(Rules(labels=["EMAIL", "PHONE", "IP", "CREDIT_CARD", "IBAN"])),
        "Presidio": presidio(0),
        "Presidio, 0.4": presidio(0.4),
        "detect-secrets": detect_secrets,
    }
    sets = {path.stem: read_gold(path) for path in sorted(gold.glob("*.jsonl"))}
    for method, cue in FAKER_CUES.items():
        values = list(fake_values(method))
        sets[method] = [place("see … here", value) for value in values]
        sets[f"{method}, cued"] = [place(f"{cue}: … here", value) for value in values]
    sets["secrets"] = list(made_up_secrets())

    print("% readable", *tools, sep=" | ")
    for name, cases in sets.items():
        print(name, *(f"{readable(tool, cases):.1f}" for tool in tools.values()), sep=" | ")
    cases = [(line, [(0, len(line))]) for line in prose]
    hidden = (100 - readable(tool, cases, str.isdigit) for tool in tools.values())
    print("% of prose digits hidden", *(f"{share:.1f}" for share in hidden), sep=" | ")
    print("MB/s", *(f"{speed(tool, prose):.2f}" for tool in tools.values()), sep=" | ")


def speed(tool: Tool, lines: list[str]) -> float:
    began = time.process_time()
    tool(lines)
    return sum(len(line.encode()) for line in lines) / 1e6 / (time.process_time() - began)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]).read_text("utf-8").split("\n"))
