"""Files as people really save them."""

import bz2
import gzip
import lzma
import random
import tracemalloc
from pathlib import Path

import pytest
import zstandard
from harness import prep, records, sentences, status_of, texts, write_lines

from prep_cli import PrepError
from prep_cli.sources.source import Source

pytestmark = pytest.mark.usefixtures("folder")

TEXT = "Zoë paid $5\n\n北京 k@example.org 😀\n"
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, zstandard.compress]


def read(data, encoding=None, errors="strict", limit=1 << 24, chunk_size=None):
    Path("c").write_bytes(data)
    reader = Source("c", encoding, errors, limit).reader()
    if chunk_size:
        pieces = [data[at : at + chunk_size] for at in range(0, len(data), chunk_size)]
        reader._read = lambda: iter(pieces)
    blocks = list(reader)
    assert [block.line_count for block in blocks] == [b.data.count(b"\n") for b in blocks]
    return b"".join(block.data for block in blocks).decode().split("\n")[:-1]


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT[:-1].encode(),
        *(f"\ufeff{TEXT}".encode(f"utf-{n}") for n in ("8", "16-le", "16-be", "32-le", "32-be")),
        *(compress(TEXT.encode()) for compress in COMPRESSORS),
        *(compress(TEXT.encode()[:3]) + compress(TEXT.encode()[3:]) for compress in COMPRESSORS),
        gzip.compress(TEXT.replace("\n", "\r\n").encode("utf-16")) + bytes(512),
        b"P*M\x18\x01\0\0\0x" + zstandard.compress(TEXT.encode()),
    ],
    ids=lambda data: data[:4].hex(),
)
def test_every_way_to_save_a_text_gives_the_same_records(data):
    Path("plain").write_bytes(TEXT.encode())
    Path("saved").write_bytes(data)
    assert records("saved") == records("saved", "--cached") == records("plain")


@pytest.mark.parametrize(
    "data", [b"", b"\xef\xbb\xbf", gzip.compress(b"", mtime=0), bz2.compress(b"")]
)
def test_an_empty_file_is_zero_records(data, format):
    Path("c").write_bytes(data)
    assert texts("c", "--format", format) == texts("--cached") == []
    assert status_of()["lines"] == 0


@pytest.mark.parametrize("character", ["\u2028", "\x85", "\f", "\v", "\r", "\0", "\x1c"])
def test_other_separators_stay_inside_their_line(character):
    write_lines("c", [f"one{character}line 8", "two"])
    assert [r["original"] for r in records("c")] == [f"one{character}line 8", "two"]
    assert len(prep("stream", "c", "--to", "jsonl").stdout.splitlines()) == 2


def test_text_that_begins_like_an_archive_is_text():
    assert read(b"BZh9 is a tag\n") == ["BZh9 is a tag"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("café crème\n", "cp1252"),
        ("Это просто пример текста\n", "cp1251"),
        ("これは日本語の文です。\n", "cp932"),
        ("这是一个中文的句子。\n", "gb18030"),
    ],
)
def test_a_bad_byte_gets_its_line_and_the_flag_to_use(text, encoding):
    Path("c").write_bytes(b"fine\n" * 9999 + text.encode(encoding))
    message = prep("run", "c", status=1).stderr
    assert "c:10000: byte 0x" in message
    assert "--encoding" in message
    prep("run", "c", "--encoding", encoding)
    assert texts("--cached")[-1] == text[:-1]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", ["plain words\n", "два слова\n", "上海很大\n北京也是\n", "no end"])
def test_a_wide_encoding_without_a_mark_is_refused_until_it_is_named(encoding, text):
    with pytest.raises(PrepError, match=r"(?s)c:\d: .*--encoding"):
        read(text.encode(encoding))
    assert read(text.encode(encoding), encoding[:6]) == text.splitlines()


@pytest.mark.parametrize("data", ["plain\n".encode("utf-16-be"), b"name" + bytes(600) + b"x\n"])
def test_a_file_that_begins_with_nuls_is_refused_with_a_hint(data):
    with pytest.raises(PrepError, match=r"(?s)c:1: .*--encoding utf-16.*binary file"):
        read(data)


def test_any_other_binary_file_is_refused_too():
    with pytest.raises(PrepError, match="c:1: "):
        read(random.Random(0).randbytes(9000))


def test_a_bad_byte_in_another_encoding_has_its_line_too():
    with pytest.raises(PrepError, match="c:2: byte 0x81 is not valid CP1252"):
        read(b"\xe9\n\x81\n", "cp1252")
    assert read(b"\xe9\n\x81\n", "cp1252", "replace") == ["é", "\ufffd"]


def test_replace_keeps_every_line_and_warns_once():
    Path("c").write_bytes(b"a\nb\xe2\n\xff\xfe\n\xef\xbf\xbd\n")
    result = prep("stream", "c", "--errors", "replace")
    assert result.stdout == "a\nb\ufffd\n\ufffd\ufffd\n\ufffd\n"
    assert result.stderr.count("U+FFFD") == 1
    assert "c:2: replaced bad bytes with U+FFFD, in 2 of 4 lines" in result.stderr


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_a_truncated_or_damaged_archive_is_an_error(compress):
    whole = compress("\n".join(sentences(20)).encode())
    for length in range(12, len(whole)):
        with pytest.raises(PrepError, match="truncated"):
            read(whole[:length])
    with pytest.raises(PrepError, match="damaged"):
        read(whole + b"x" + whole[1:])


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress])
def test_a_long_line_is_refused_in_bounded_memory(compress):
    Path("c").write_bytes(compress(b"one\ntwo\n" + b"x" * 30_000_000))
    tracemalloc.start()
    with pytest.raises(PrepError, match=r"(?s)c:3: the line is over 1,000 .*--max-line-bytes"):
        list(Source("c", None, "strict", 1000).reader())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15_000_000


def reference(text, limit):
    """Return the lines, or the number of the first that is too long."""
    lines = text.replace("\r\n", "\n").split("\n") if "\n" in text else text.split("\r")
    lines = lines if lines[-1] else lines[:-1]
    return next((n for n, line in enumerate(lines, 1) if len(line.encode()) > limit), lines)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.usefixtures("small_blocks")
def test_the_reader_equals_a_plain_split_however_the_bytes_arrive(seed):
    rng = random.Random(seed)
    for _ in range(150):
        alphabet = rng.sample(["a", "word " * 9, "é", "😀", "\r", "\r\n", "\n", "\u2028"], 4)
        text = "".join(rng.choices(alphabet, k=rng.choice([0, 3, 40, 900])))
        data = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
        data, limit = rng.choice([bytes, *COMPRESSORS])(data), rng.choice([60, 1 << 24, 1 << 24])
        expected, chunk_size = reference(text, limit), rng.choice([1, 7, 5000])
        if isinstance(expected, list):
            assert read(data, limit=limit, chunk_size=chunk_size) == expected
        else:
            with pytest.raises(PrepError, match="the line is over"):
                read(data, limit=limit, chunk_size=chunk_size)


def test_an_inserted_line_changes_one_block(small_blocks):
    lines, blocks = sentences(3000), []
    for version in lines, [*lines[:1500], "new", *lines[1500:]]:
        write_lines("c", version)
        blocks.append({block.data for block in Source("c", None, "strict", 1 << 24).reader()})
    assert len(blocks[0]) > 50
    assert len(blocks[1] - blocks[0]) == 1


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("command", [["run", "-o", "out"], ["stream"], ["stream", "--limit", 1001]])
def test_utf_16_that_was_appended_gets_one_warning(command):
    appended = "mail k@example.org\r\nor call\r\n".encode("utf-16-le")
    Path("c.txt").write_bytes(b"a clean line\n" * 1000 + appended)
    message = prep(*command, "c.txt").stderr
    assert message.count("NUL characters") == 1
    assert "c.txt:1001: NUL characters, in 3 of 1,003 lines" in message
    assert "UTF-16" in message


def test_the_warning_of_nuls_is_repeated_whenever_the_side_file_is_served():
    Path("c.txt").write_bytes(b"a clean line\n" + "k@example.org\r\n".encode("utf-16-le"))
    prep("run", "c.txt", "-q")
    for command in ["run", "-o", "out"], ["stream", "--cached"], ["stream", "--shuffle"]:
        assert prep(*command, "c.txt").stderr.count("c.txt:2: NUL characters") == 1
