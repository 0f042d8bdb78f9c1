"""The kernel gives the bytes that numpy gives, or declines. CI also runs these under sanitizers."""

import random

import pytest
from engines import PIPELINES, TEMPLATES, check_block, check_utf8, numpy_engine, write_damaged
from harness import sentences
from random_text import PIECES, random_lines

from prep_cli.output.jsonl import to_jsonl
from prep_cli.sources import lines as chunker
from prep_cli.sources.source import Source
from prep_cli.system.paths import line_hashes
from preprocessors.builtins.rules import Rules

pytestmark = pytest.mark.usefixtures("with_kernel")

IDENTIFIERS = ["password=hunter22", "user id 48213", "12 Baker Street", "00:1b:44:11:3a:b7"]


def block(lines):
    return "".join(f"{line}\n" for line in lines).encode()


@pytest.mark.parametrize("store", ["text", "spans"])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_blocks_are_those_of_numpy(pipeline, store):
    rng = random.Random(f"{pipeline} {store}")
    lines = [f"{line} {rng.choice(IDENTIFIERS)}" for line in random_lines(rng.random(), 200)]
    lines += random_lines(rng.random(), 600)
    done = [
        check_block(block(rng.sample(lines, 20)), PIPELINES[pipeline], template, store)
        for template in TEMPLATES * 10
    ]
    assert sum(masked is not None for masked in done) >= 25


@pytest.mark.parametrize("lines", [[""], ["", "", ""], ["é"], sentences(20_000)], ids=len)
def test_blocks_of_any_size(lines):
    assert check_block(block(lines), PIPELINES["both"])


def test_a_match_at_either_end_of_a_buffer_of_any_length():
    for size, piece in enumerate(PIECES.split()):
        piece = piece.replace("~", " ")
        assert check_block(block([piece, " " * size + piece]), PIPELINES["both"], "[{label}]")


def test_json_escapes_at_every_offset():
    special = [*map(chr, [*range(10), *range(11, 32)]), *'"\\\x7f\x85\u2028\u2029\u202a']
    lines = [f"{'é' * (n % 2)}{'.' * n}{c} a@b.org{c}" for c in special for n in range(34)]
    assert check_block(block(lines), PIPELINES["rules"])


def test_a_line_with_a_look_alike_of_a_placeholder_is_declined():
    assert check_block(b"<NUMBER_1> and 5\n", PIPELINES["rules"]) is None
    assert check_block(b"<b>5</b>\n", PIPELINES["rules"]).text == b"<b><NUMBER_1></b>\n"


def test_utf8_is_valid_where_python_says_so():
    rng = random.Random(0)
    edges = bytes.fromhex("000a417f808f909fa0bfc0c1c2dfe0e1ecedeeeff0f1f3f4f5ff")
    for _ in range(20_000):
        check_utf8(b"a" * rng.randrange(35) + bytes(rng.choices(edges, k=rng.randrange(1, 5))))


def test_truncated_utf8():
    data = "plain text of some length, é, 字, 😀, $5\n".encode() * 5
    for size in range(1, len(data)):
        check_utf8(data[:size])
        check_utf8(data[size:])
        assert (Rules().extract_packed(data[:size]) is None) == (data[size - 1] != ord("\n"))


@pytest.mark.parametrize("field", ["masked", "table", "value_source"])
def test_a_damaged_block_is_never_read_out_of_bounds(field):
    rng, masked = random.Random(field), check_block(block(sentences(12)), PIPELINES["rules"])
    damages = [b"", b"\n", b"\xff", b"\xe2\x80", b"\0", b"\1", b"\xff\xff\xff\xff"]
    outputs = {
        write_damaged(masked, field, rng.randrange(9999), size, new)
        for new in damages * 100
        for size in (len(new), 9999)
    }
    assert outputs - {to_jsonl(1, masked)}


def test_lines_are_cut_and_hashed_alike(monkeypatch):
    monkeypatch.setattr(chunker, "FIRST_BLOCK_BYTES", (64, 256, 1024))
    monkeypatch.setattr(chunker, "BLOCK_BYTES", 2048)
    data = block(random_lines(4, 1000))

    def blocks():
        cutter = chunker.Chunker(Source("a"))
        return [(cut, line_hashes(cut)) for cut in (*cutter.feed(data), *cutter.finish())]

    with numpy_engine():
        expected = blocks()
    assert len(expected) > 20
    assert blocks() == expected


@pytest.mark.parametrize(
    "line", ["a+" * 20_000 + "1", " ".join(f"#a{n}" for n in range(20_000))], ids=["scan", "number"]
)
def test_work_that_would_be_quadratic_is_declined(line):
    assert check_block(block([line]), PIPELINES["rules"]) is None
