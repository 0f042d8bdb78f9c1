"""Each job and each refusal, through the command and through Python, which share one `Job`."""

import json
import os
from pathlib import Path

import pytest
from harness import prep, write, write_lines

from prep_cli import AlignedCorpus, Corpus, NotCachedError, PrepError, UsageError, train

pytestmark = pytest.mark.usefixtures("folder")

FLAGS = {"fields": "--field", "preprocessors": "-p"}
ERRORS = {1: PrepError, 2: UsageError, 3: NotCachedError}
METHOD_KEYWORDS = "output", "output_dir", "to", "force", "cached", "shuffle", "limit"


class Command:
    def call(self, job, sources, status=0, stdin=None, **options):
        words = []
        for name, value in options.items():
            flag = FLAGS.get(name, f"--{name.replace('_', '-')}")
            for item in value if isinstance(value, list) else [value]:
                words += [flag] if item is True else [flag, item]
        result = prep(job, *sources.split(), *words, status=status, stdin=stdin)
        return result.stderr if status else result.stdout.splitlines()


class Python:
    def call(self, job, sources, status=0, stdin=None, **options):
        if not status:
            return self._call(job, sources.split(), stdin, options)
        with pytest.raises(ERRORS[status]) as raised:
            self._call(job, sources.split(), stdin, options)
        assert raised.value.exit_status == status
        return str(raised.value)

    def _call(self, job, names, stdin, options):
        keywords = {name: options.pop(name) for name in METHOD_KEYWORDS if name in options}
        if job == "train":
            return train(names, **keywords, **options)
        corpus = (AlignedCorpus if options.pop("aligned", False) else Corpus)(names, **options)
        if job == "restore":
            return list(corpus.restore(stdin.splitlines(), **keywords))
        result = getattr(corpus, job)(**keywords)
        return [record.text for record in result] if job == "stream" else []


@pytest.fixture(params=[Command(), Python()], ids=["command", "python"])
def call(request, folder):
    os.mkdir("s")
    write_lines("s/a.txt", ["pay 5", "mail a@example.org"])
    write_lines("s/b.txt", ["pay 5", "call 7"])
    write("my.toml", 'preprocessors = ["rules"]')
    write("key", "k" * 32)
    return request.param.call


def lines(path):
    return Path(path).read_text().splitlines()


def test_run_stream_and_restore(call):
    assert "has no side file" in call("stream", "s/a.txt", cached=True, status=3)
    call("run", "s/a.txt", output="out.txt")
    masked = call("stream", "s/a.txt", cached=True)
    assert masked == lines("out.txt") == ["pay <NUMBER_1>", "mail <EMAIL_1>"]
    assert call("restore", "s/a.txt", stdin=Path("out.txt").read_text()) == lines("s/a.txt")


def test_shards_are_filtered_together_into_a_folder(call):
    call("run", "s", preprocessors=["rules", "dedup"], output_dir="out")
    assert (len(lines("out/a.txt")), lines("out/b.txt")) == (2, ["call <NUMBER_1>"])
    assert sorted(call("stream", "s", shuffle=True)) == sorted(
        lines("out/a.txt") + lines("out/b.txt")
    )


def test_a_stale_shard_among_many_is_a_clear_error(call):
    for number in range(60):
        write(f"s/{number}.txt", f"pay {number}\n")
    call("run", "s", preprocessors=["pii", "dedup"])
    write("s/0.txt", "edited\n")
    for _ in range(5):  # Other shards are still being checked when it is raised.
        assert "0.txt_preprocessed.msgpack is stale" in call("stream", "s", status=3)


def test_aligned_sources(call):
    call("run", "s/a.txt s/b.txt", aligned=True, output="out", to="jsonl")
    assert [json.loads(line)["mismatched"] for line in lines("out")] == [False, True]


def test_fit(call):
    call("fit", "s", preprocessors=["rules", "vocab state=v.json"])
    assert "mail" in Path("v.json").read_text()


def test_the_configured_output_folder_is_written(call):
    write("my.toml", 'output_dir = "out"')
    call("run", "s", config="my.toml")
    assert sorted(os.listdir("out")) == ["a.txt", "b.txt"]


@pytest.mark.parametrize(
    ("job", "sources", "options", "cause"),
    [
        ("run", "s/a.txt", {"config": "my.toml", "output": "my.toml"}, "the configuration in use"),
        ("run", "s/a.txt", {"config": "my.toml", "side_file": "my.toml"}, "the configuration"),
        ("train", "s/a.txt", {"config": "my.toml", "output": "my.toml"}, "the configuration"),
        ("run", "s/a.txt", {"output": "s/a.txt"}, "would destroy"),
        ("run", "s/a.txt", {"output": "s/a.txt_preprocessed.pickle"}, "would destroy"),
        ("run", "s/a.txt", {"key_file": "key", "output": "key"}, "would destroy"),
        ("run", "s/a.txt s/b.txt", {"output_dir": "s"}, "would destroy"),
        ("run", "s/a.txt", {"side_file": "s/a.txt"}, "the source itself"),
        ("run", "s", {"cache_dir": "s/cache"}, "inside a source folder"),
        ("stream", "s", {"cache_dir": "s/cache"}, "inside a source folder"),
        ("run", "s", {"output": "s/all.txt"}, "inside a source folder"),
        ("run", "s", {"output": "all.txt", "output_dir": "out"}, "excludes"),
        ("run", "s", {"output_dir": "key"}, "is not a folder"),
        ("run", "s", {"side_file": "one"}, "takes one source"),
        ("run", "s/a.txt", {"output": "out", "to": "ids"}, "has no ids"),
        ("run", "s/a.txt", {"output": "out", "to": "rows"}, "is for tables"),
        ("run", "s/a.txt", {"shared_storage": True}, "needs --scheduler"),
        ("run", "s/a.txt s/a.txt", {"aligned": True}, "aligned to itself"),
        ("stream", "s/a.txt", {"cached": True, "force": True}, "excludes"),
    ],
)
def test_a_refusal_changes_no_file(call, job, sources, options, cause):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()
    assert cause in call(job, sources, status=2, **options)
    assert files() == before
