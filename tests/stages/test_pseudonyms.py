"""`{hash}` and `fake`: the same value has the same pseudonym, under one key."""

import ipaddress
import pickle
import random
import re
from functools import partial
from hashlib import blake2b
from pathlib import Path

import pytest
from harness import TICKETS, prep, records, run, sentences, take_calls, texts, write, write_lines

from prep_cli import Corpus, Pipeline, PrepError
from prep_cli.masking.placeholders import fake, name_lists, normalize_value

SECRET = "a key for the tests alone"
HASH = ["--placeholder", "<{label}_{hash}>", "--key-file", "key"]
every_template = pytest.mark.parametrize(
    "template", ["<{label}_{hash}>", "{label}_{hash:8}", "{hash}", "fake"]
)


@pytest.fixture(autouse=True)
def key(folder, monkeypatch):
    monkeypatch.delenv("PREP_KEY", raising=False)
    write("key", f"{SECRET}\n")


def test_a_pseudonym_is_the_documented_digest():
    write("c.txt", "ask Ann@Example.org\n")
    secret = blake2b(SECRET.encode()).digest()
    digest = blake2b(b"EMAIL\0ann@example.org", key=secret, digest_size=16).hexdigest()
    assert texts("c.txt", *HASH) == [f"ask <EMAIL_{digest[:16]}>"]
    assert texts("c.txt", "--placeholder", "{hash:6}", "--key-file", "key") == [f"ask {digest[:6]}"]


@pytest.mark.parametrize(
    ("label", "spellings"),
    [
        (
            "EMAIL",
            [
                "ann@example.org",
                "ANN@example.org",
                "ann%40example.org",
                r"ann\u0040example.org",
                "ann&#64;example.org",
            ],
        ),
        ("PHONE", ["+44 20 7946 0958", "0044 (0)20 7946-0958", "＋４４２０７９４６０９５８"]),
        ("CREDIT_CARD", ["4111 1111 1111 1111", "4111-1111-1111-1111", "٤111111111111111"]),
        ("PER", ["Zoë Varga", "ZOE\u0308\xa0 VARGA"]),
    ],
)
def test_spellings_of_a_value_are_one(label, spellings):
    assert len({normalize_value(label, spelling) for spelling in spellings}) == 1


def test_other_values_stay_apart():
    assert normalize_value("IP", "1.11.1.1") != normalize_value("IP", "11.1.1.1")
    assert normalize_value("NUMBER", "1.5") != normalize_value("NUMBER", "15")


@every_template
def test_it_is_the_same_in_every_line_file_and_interface(template, monkeypatch):
    write("d/a.txt", "a@example.org\nb@example.org\nA@example.org\n")
    write("d/b.txt", "b@example.org\n")
    a, b, *rest = texts("d", "--placeholder", template, "--key-file", "key")
    assert (a != b, rest) == (True, [a, b])
    monkeypatch.setenv("PREP_KEY", SECRET)
    assert Pipeline(placeholder=template).mask("b@example.org").text == b
    assert Corpus("d/b.txt", "rules", placeholder=template).run().processed == 0


@pytest.mark.parametrize("saved", [f"{SECRET}", f"\ufeff{SECRET}\r\n\r\n"])
def test_a_key_may_be_saved_by_any_editor(saved):
    write("c.txt", "pay 5\n")
    run("c.txt", *HASH)
    Path("key").write_bytes(saved.encode())
    assert not run("c.txt", *HASH)["rebuilt"]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("store", ["text", "spans"])
def test_a_new_key_or_template_calls_no_extractor(store):
    write("t.py", TICKETS)
    write_lines("c.txt", sentences(60))
    options = ["c.txt", "-p", "t.py:Tickets", "--store", store]
    before = texts(*options, *HASH)
    take_calls()
    write("key", "another key, just as long")
    assert "the key has changed" in prep("stream", *options, *HASH, "--cached", status=3).stderr
    restore = partial(prep, "restore", "c.txt", "--key-file", "key", stdin="\n".join(before))
    assert restore().stdout == Path("c.txt").read_text()
    after = texts(*options, *HASH)
    assert restore(status=1).stdout == ""
    texts(*options, "--placeholder", "fake", "--key-file", "key")
    assert take_calls() == []
    assert before != after == texts(*options, *HASH, "--no-cache")


@pytest.mark.parametrize("in_file", [True, False])
def test_memory_does_not_outlast_the_key(in_file, monkeypatch):
    write("c.txt", "pay 5\n")
    monkeypatch.setenv("PREP_KEY", SECRET)
    key_file = "key" if in_file else None
    corpus = Corpus("c.txt", "rules", placeholder="{hash}", key_file=key_file, in_memory=True)
    (before,) = corpus
    write("key", "another key, just as long")
    monkeypatch.setenv("PREP_KEY", "another key, just as long")
    assert corpus[0].text != before.text


def test_the_key_is_neither_stored_nor_printed_nor_overwritten(format):
    write("c.txt", "pay 5\n")
    said = prep("run", "c.txt", *HASH, "-v", "--format", format, "--depfile", "d").output
    pipeline = Pipeline(placeholder="{hash}", key_file="key")
    pipeline.mask("5")
    seen = (
        Path(f"c.txt_preprocessed.{format}").read_bytes() + said.encode() + pickle.dumps(pipeline)
    )
    assert SECRET.encode() not in seen
    assert blake2b(SECRET.encode()).digest()[:8] not in seen
    assert "c.txt key" in Path("d").read_text()
    assert "destroy key" in prep("run", "c.txt", *HASH, "-o", "key", status=2).stderr
    assert "source folder" in prep("run", ".", *HASH, status=2).stderr


@pytest.mark.parametrize(
    ("options", "words", "status"),
    [
        (["fake"], "--key-file FILE, or set PREP_KEY", 2),
        (["{hash}", "--key-file", "gone"], "gone: cannot read the key", 1),
        (["{hash}", "--key-file", "c.txt"], "shorter than 16 bytes", 2),
        (["{hash:2}"], "from 4 to 32", 2),
        (["{label}{n}_{hash}"], "{n} with {hash}", 2),
    ],
)
def test_errors(options, words, status):
    write("c.txt", "pay 5\n")
    assert words in prep("run", "c.txt", "--placeholder", *options, status=status).stderr


@every_template
def test_restore_needs_no_key_and_follows_moved_pseudonyms(template):
    lines = [*sentences(40), "A@example.org or a@example.org, from 192.0.2.1 and 192.0.2.12"]
    write_lines("c.txt", lines)
    masked = texts("c.txt", "--placeholder", template, "--key-file", "key")
    answers = "".join(f"Re: {text}\n" for text in masked)
    assert prep("restore", "c.txt", "--strict", stdin=answers).stdout.splitlines() == [
        f"Re: {line}" for line in lines
    ]
    for record in Corpus("c.txt").stream(limit=40):
        entities = random.Random(0).sample(record.entities, len(record.entities))
        restored = record.restore("; ".join(entity["placeholder"] for entity in entities))
        assert restored == "; ".join(entity["text"] for entity in entities)


@every_template
def test_pseudonyms_are_restored_by_value_in_any_line(template):
    write_lines("c.txt", lines := sentences(60))
    masked = texts("c.txt", "--placeholder", template, "--key-file", "key")
    backwards = prep("restore", "c.txt", "--strict", stdin="\n".join(masked[::-1]))
    assert (backwards.stdout.splitlines(), backwards.stderr) == (lines[::-1], "")
    summary = prep("restore", "c.txt", stdin=" / ".join(masked[5:9]))
    assert summary.stdout == " / ".join(lines[5:9]) + "\n"
    assert "is missing" in summary.stderr
    prep("restore", "c.txt", "--strict", stdin="\n".join(["", *masked[:0:-1]]), status=1)


def test_a_hash_needs_no_id_and_outlasts_a_rebuild():
    write("t.csv", "id,text\n1,a@a.com\n2,b@b.com\n")
    _, a, b = (row.split(",")[1] for row in texts("t.csv", "--field", "text", *HASH))
    write("t.csv", "id,text\n0,c@c.com\n2,b@b.com\n")
    run("t.csv", "--field", "text", *HASH)
    counts = prep("restore", "t.csv", stdin=f"text,n\n{b.lower()},7\n")
    assert counts.stdout == "text,n\nb@b.com,7\n"
    assert "other values" in prep("restore", "t.csv", stdin=f"text\n{a}\n", status=3).stderr


NAMES = ["-p", r"regex label=PER pattern=N\d+", "--placeholder", "fake", "--key-file", "key"]


@pytest.fixture
def twins(key):
    """Two names that have one stand-in, that stand-in, and a name with another."""
    pipeline, seen = Pipeline(NAMES[1], placeholder="fake", key_file="key"), {}
    for record in pipeline.mask_many(f"N{n}" for n in range(1000)):
        if (first := seen.setdefault(record.text, record.original)) != record.original:
            return first, record.original, record.text, next(n for n in seen.values() if n != first)
    raise AssertionError("no two have the same stand-in")


def test_a_shared_stand_in_in_one_line_is_never_guessed(twins):
    ann, bob, stand_in, _ = twins
    write("c.txt", f"{ann} owes {bob}\n")
    (masked,) = texts("c.txt", *NAMES)
    assert prep("restore", "c.txt", stdin=masked).stdout == f"{ann} owes {bob}\n"
    passive = f"{stand_in} is owed by {stand_in}\n"
    assert "more than one value" in prep("restore", "c.txt", stdin=passive, status=1).stderr
    assert prep("restore", "c.txt", "--force", stdin=passive).stdout == passive
    with pytest.raises(PrepError, match="more than one value"):
        Corpus("c.txt")[0].restore(passive)


def test_a_shared_stand_in_takes_its_lines_value_only_if_the_text_is_in_step(twins):
    ann, bob, stand_in, other = twins
    write_lines("c.txt", [f"Refund {ann}", f"Close {bob}", f"Ask {other}"])
    third = texts("c.txt", *NAMES)[2].split()[1]
    result = prep("restore", "c.txt", stdin=f"a {stand_in}\nb {stand_in}\nc {third}\n")
    assert result.stdout == f"a {ann}\nb {bob}\nc {other}\n"
    for text in f"c {third}\na {stand_in}\nb {stand_in}\n", f"b {stand_in}\na {stand_in}\n\n":
        assert "more than one value" in prep("restore", "c.txt", stdin=text, status=1).stderr


def test_a_word_that_is_another_rows_stand_in_gets_no_value(twins):
    ann, _, stand_in, other = twins
    write_lines("t.csv", ["id,text", f"1,{ann}", f"2,{other}"])
    texts("t.csv", "--field", "text", *NAMES)
    answer = f"id,reply\n2,Regards {stand_in}\n"
    assert prep("restore", "t.csv", "--into", "reply", stdin=answer).stdout == answer
    write_lines("c.txt", [f"Ask {ann}", f"{stand_in} is a word"])
    masked = "\n".join(texts("c.txt", *NAMES)[::-1])
    assert "more than one value" in prep("restore", "c.txt", stdin=masked, status=1).stderr


def test_a_mangled_hash_is_repaired_and_a_wrong_one_reported():
    record = Pipeline(placeholder="<{label}_{hash}>", key_file="key").mask("5")
    assert record.restore(record.text.swapcase().replace("_", " _ ")) == "5"
    restored = record.restore(f"<NUMBER_{'a' * 16}>")
    assert (len(restored.unknown), len(restored.missing)) == (1, 1)


def test_a_fake_name_is_not_restored_inside_a_word():
    record = Pipeline("regex label=PER pattern=Zoë", placeholder="fake", key_file="key").mask("Zoë")
    assert record.restore(f"{record.text}'s {record.text}ville") == f"Zoë's {record.text}ville"


def test_fakes_belong_to_nobody():
    rng = random.Random(0)
    for digest in (rng.randbytes(16) for _ in range(200)):
        assert fake("EMAIL", "", digest).endswith("@example.com")
        assert re.fullmatch(r"[2-9]\d\d-555-01\d\d", fake("PHONE", "", digest))
        for value in "1.2.3.4", "::1":
            assert not ipaddress.ip_address(fake("IP", value, digest)).is_global
        card = [int(digit) for digit in fake("CREDIT_CARD", "", digest).replace(" ", "")]
        assert (sum(card[1::2]) + sum(sum(divmod(2 * d, 10)) for d in card[::2])) % 10


def test_a_fake_follows_from_its_digest_and_the_lists():
    first, last = (names[0].lower() for names in name_lists())
    assert fake("EMAIL", "", bytes(16)) == f"{first}.{last}0@example.com"
    assert fake("DATE", "", bytes(16)) == "<DATE_0000000000000000>"


@every_template
def test_later_stages_keep_pseudonyms_and_encode_them_as_text(template):
    write("c.txt", "Mail Ann@example.org NOW\n")
    options = ["c.txt", "--placeholder", template, "--key-file", "key", "-p", "rules"]
    pseudonym = texts(*options)[0].split()[1]
    options += ["-p", "normalize lower=true", "-p", "vocab state=v.json"]
    prep("fit", *options)
    (record,) = records(*options)
    corpus = Corpus("c.txt", "vocab state=v.json", placeholder=template, key_file="key")
    assert corpus.encoder().decode(record["ids"]) == record["text"] == f"mail {pseudonym} now"


def test_aligned_sides_match_by_their_pseudonyms():
    write("c.tsv", "a@example.org or 5\t5 oder A@example.org\n5\t6\n")
    assert run("c.tsv", "--field", "1", "--field", "2", "--aligned", *HASH)["mismatched"] == 1
