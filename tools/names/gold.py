"""The sentences that `names` learns from: varied gold, and generated mail, logs and code."""

import gzip
import json
import pkgutil
import re
import sysconfig
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from random import Random

from faker import Faker

Sentence = list[tuple[str, str]]
"""Its parts in order, each with its label or an empty one."""

TITLE = r"(?:(?:Mrs?|Ms|Miss|Sir|Dr|Prof|med|Mme|Mlle) ?\.? )+"
"""These count as part of a name, whatever the gold says."""
TITLES = ("Dr. ", "Dr ", "Mr. ", "Mr ", "Mrs. ", "Mrs ", "Ms. ", "Ms ", "Prof. ", "Prof. Dr. ")
NOT_THE_LIBRARY = {"site-packages", "dist-packages", "test", "tests", "encodings", "pydoc_data"}
NOISY = "europeana"
"""Sets whose names have this are scanned newspapers, and are sampled less."""


def read(paths: Iterable[Path]) -> dict[str, list[Sentence]]:
    sets = {}
    for path in paths:
        with gzip.open(path) as lines:
            sets[path.name.partition(".")[0]] = [_parts(**json.loads(line)) for line in lines]
    return sets


def _parts(text: str, entities: list[dict], **_: object) -> Sentence:
    parts, done = [], 0
    for entity in sorted(entities, key=lambda entity: entity["start"]):
        start, end, label = entity["start"], entity["end"], entity["label"]
        if start < done:
            continue
        if label == "PER" and (title := re.search(rf"\b{TITLE}$", text[done:start])):
            start = done + title.start()
        parts += [(text[done:start], ""), (text[start:end], label)]
        done = end
    return [*parts, (text[done:], "")]


def as_json(sentence: Sentence) -> str:
    text, entities = "", []
    for part, label in sentence:
        if label:
            entities.append([len(text), len(text + part), label])
        text += part
    return json.dumps({"text": text, "entities": entities}, ensure_ascii=False)


def faker_list(topic: str, kinds: str) -> Counter[str]:
    """Count the locales that have each entry, in the lists whose names match `kinds`."""
    counts, package = Counter[str](), import_module(f"faker.providers.{topic}")
    for module in pkgutil.iter_modules(package.__path__):
        provider = import_module(f"{package.__name__}.{module.name}").Provider
        lists = [getattr(provider, name) for name in dir(provider) if re.search(kinds, name)]
        found = {entry for entries in lists if isinstance(entries, Iterable) for entry in entries}
        counts.update(sorted(entry.title() for entry in found if isinstance(entry, str)))
    return counts


def faker_names(kind: str) -> Counter[str]:
    return faker_list("person", f"{kind}_")


def script(text: str) -> str:
    if re.search("[а-я]", text):
        return "Cyrillic"
    return "Latin" if re.search("[a-z]", text) else ""


class Generator:
    """Draws variants of the gold's sentences, and lines of the kinds that it lacks."""

    def __init__(self, sets: dict[str, list[Sentence]], seed: int) -> None:
        self._sets, self._random, self._faker = sets, Random(seed), Faker()
        self._faker.seed_instance(seed)
        clean = [sentence for name in sets if NOISY not in name for sentence in sets[name]]
        pools = defaultdict(set)
        for sentence in clean:
            for part, label in sentence:
                if label and re.fullmatch(r"[^\W\d_]{2,}(?:[ -][^\W\d_]+)*", part):
                    words = part.split()
                    if part[0].isupper() and not re.match(TITLE, part):
                        pools[label, script(part)].add(part)
                    if label == "PER" and len(words) == 2 and part.istitle():
                        pools["first", script(part)].add(words[0])
                        pools["last", script(part)].add(words[1])
        for kind in "first", "last":
            for name in faker_names(kind):
                pools[f"listed {kind}", script(name)].add(name)
        self._pools = {key: sorted(values) for key, values in pools.items()}
        english = [sentence for name in sets if name[:2] == "en" for sentence in sets[name]]
        plain = [sentence[0][0] for sentence in english if len(sentence) == 1]
        self._plain = [text for text in plain if len(text) < 70 and "@" not in text]
        counts = Counter(re.findall(r"\b[a-z]{3,}\b", " ".join(plain)))
        names = faker_names("first") + faker_names("last")
        self._words = [word for word, n in counts.items() if n > 1 and word.title() not in names]
        self._any_words = [word for word, n in counts.items() if n > 4]
        lines = Path(__file__).with_name("templates.txt").read_text("utf-8").splitlines()
        self._templates = [line for line in lines if line and not line.startswith("##")]
        self._code = _code_lines()

    def epoch(self) -> Iterator[Sentence]:
        for name, sentences in self._sets.items():
            for sentence in sentences:
                has_name = any(label == "PER" for _, label in sentence)
                if self._chance((1 if has_name else 0.4) * (0.25 if NOISY in name else 1)):
                    yield self._recased(self._swapped(self._detokenised(sentence)))
        for _ in range(12_000):
            yield self._recased(self._filled(self._random.choice(self._templates)))
        yield from ([(line, "")] for line in self._random.sample(self._code, 25_000))

    def _chance(self, share: float) -> bool:
        return self._random.random() < share

    def _detokenised(self, sentence: Sentence) -> Sentence:
        if self._chance(0.25):
            return sentence
        gap = re.compile(r" (?=[,.;:!?)](?: |$))|(?<=\() ")
        return [(gap.sub("", part), label) for part, label in sentence]

    def _swapped(self, sentence: Sentence) -> Sentence:
        """Put other names in, so that the model must go by context and spelling."""
        if self._chance(0.5):
            return sentence
        parts = []
        for part, label in sentence:
            letters = "Latin" if self._chance(0.1) else script(part)
            if label == "PER" and letters and part[0].isupper():
                part = self._name(letters)
            elif label and letters and part[0].isupper() and self._chance(0.5):
                part = self._random.choice(self._pools[label, letters])
            parts.append((part, label))
        return parts

    def _recased(self, sentence: Sentence) -> Sentence:
        draw = self._random.random()
        if draw < 0.25:
            return [(part.lower(), label) for part, label in sentence]
        if draw < 0.29:
            return [(part.lower() if label else part, label) for part, label in sentence]
        if draw < 0.31:
            return [(part.upper(), label) for part, label in sentence]
        return sentence

    def _word_of_name(self, kind: str, letters: str = "Latin") -> str:
        pool = f"listed {kind}" if self._chance(0.4) else kind
        return self._random.choice(self._pools[pool, letters])

    def _name(self, letters: str = "Latin") -> str:
        first, middle, last, other = (
            self._word_of_name(kind, letters) for kind in ("first", "first", "last", "last")
        )
        title = self._random.choice(TITLES) if letters == "Latin" else ""
        forms = {
            self._random.choice(self._pools["PER", letters]): 30,
            f"{first} {last}": 28,
            first: 14,
            last: 6,
            f"{title}{last}": 4,
            f"{title}{first} {last}": 2,
            f"{title}{first[0]}. {middle[0]}. {last}": 2,
            f"{title}{first[0]}. {last}": 1,
            f"{first[0]}. {last}": 2,
            f"{first[0]}.{middle[0]}. {last}": 1,
            f"{first} {middle[0]}. {last}": 2,
            f"{first} {last[0]}.": 1,
            f"{first} {last}-{other}": 2,
            f"{first} {middle} {last}": 2,
            f"{first} {last.upper()}": 1,
            f"{last}, {first}": 3,
        }
        return self._random.choices(list(forms), list(forms.values()))[0]

    def _filled(self, template: str) -> Sentence:
        parts = re.split(r"«(\w+)»", template)
        return [self._slot(part) if n % 2 else (part, "") for n, part in enumerate(parts)]

    def _slot(self, name: str) -> tuple[str, str]:
        choose = self._random.choice
        match name:
            case "name":
                return self._name(), "PER"
            case "first" | "last":
                return self._word_of_name(name), "PER"
            case "reversed":
                initial = f" {choose('ABCDEJKLMRST')}." if self._chance(0.15) else ""
                return (
                    f"{self._word_of_name('last')}, {self._word_of_name('first')}{initial}",
                    "PER",
                )
            case "LOC" | "ORG":
                return choose(self._pools[name, "Latin"]), name
            case "text":
                return choose(self._plain), ""
            case "word":
                return choose(self._words), ""
            case "Word":
                return choose(self._words).title(), ""
            case "id" | "Id":
                words = self._random.choices(self._any_words, k=self._random.randint(1, 3))
                joined = choose(["_".join(words), words[0] + "".join(map(str.title, words[1:]))])
                return "".join(map(str.title, words)) if name == "Id" else joined, ""
            case "n":
                return str(self._random.randrange(10 ** self._random.randint(1, 5))), ""
            case "code":
                return self._faker.bothify(choose(["??-####", "?#?##?", "???#"])).upper(), ""
            case "time":
                moment = self._faker.date_time(end_datetime=1_700_000_000)
                forms = ["%H:%M", "%F %T", "%b %d %T", "%a, %d %b %Y", "%d/%m/%Y", "%B %d", "%A"]
                return moment.strftime(choose(forms)), ""
        return str(getattr(self._faker, name)()), ""


def _code_lines() -> list[str]:
    """Return lines of Python's own library, without those that may credit someone."""
    credit = re.compile(r"[A-Z][a-z.]+ [A-Z]|@|\b(?:by|from|to|and) [A-Z]|'s\b")
    folder = Path(sysconfig.get_path("stdlib"))
    paths = (path for path in sorted(folder.rglob("*.py")) if not {*path.parts} & NOT_THE_LIBRARY)
    texts = (path.read_text("utf-8") for path in paths)
    lines = dict.fromkeys(line.strip() for text in texts for line in text.splitlines())
    return [line for line in lines if line and not credit.search(line)]
