"""Each way of writing an entity is found whole, whatever surrounds it."""

import html.entities
import ipaddress
import itertools
import random
import unicodedata

import pytest

from preprocessors.builtins.rules import LABELS, Rules
from preprocessors.contract import Span

SPELLINGS = {
    "URL": """
        https://example.org | HTTP://EXAMPLE.ORG/A | www.example.org | example.org | example.de
        https://example.org:8443/a/b.html?q=1&r=%20#top | https://example.org/wiki/Lark_(bird)
        ftp://ana:secret@files.example.org/pub/ | http://localhost:8000 | http://intranet/home
        http://192.0.2.7/admin | http://[2001:db8::1]:80/ | example.co.uk/news | example.me/ana
        https://bücher.example/größe | https://example.org/Пример | https://example.org/?a[]=1
        postgres://ana:secret@db.example.org:5432/shop | mongodb://admin:hunter2@db01:27017/prod
        amqp://guest:p@ss(^!@mq | postgresql+psycopg2://ana:secret@db/shop | file:///home/ana/cv.pdf
        redis://:secret@cache | sqlserver://db:1433;password=secret | mongodb://a:1,b:2/c | s3://b/k
        git+https://example.org/a.git | http://ana:secret@intranet | http://db_1:80/a | example.io
        https://ja.wikipedia.org/wiki/山田太郎 | https://example.org/wiki/山田太郎_(俳優)
        https://example.org/a%20b%2C%22c%29%0A | http://ana:p%2Fw%20d@example.org/a
        https://example.org/?a=1&amp;b=2 | http://[fe80::1%25eth0]:80/a
        https://example.org/a?f={"u":"ana"}&token=SECRET | https://example.org/?q="ana"&r=["a"]
    """,
    "EMAIL": """
        k@example.org | jürgen@example.org | ana.lee+news@mail.example.org | o'hara@example.org
        5550142@example.org | A_B-C@EXAMPLE.ORG | иван@пример.рф | march.14@example.org
        ana@mail_2.example.org | ana.@example.org | ana..lee@example.org | ana%40example.org
        ana\u200b@example.org | an\xada@example.org | ａｎａ＠ｅｘａｍｐｌｅ．ｃｏｍ
        bounce+ana=example.org@list.example.org | ana@2x.com | ana@163.com | ana@example.gift
        ana@js.example.org | root@192.0.2.1.nip.io | ana@example.zip | j%FCrgen@example.org
        ana@1.2.3.example.org | ana@1.2.3-a.example.org | ana@2x.zipper.example.org
    """,
    "PHONE": """
        +1 202 555 0142 | +12025550142 | +1 (202) 555-0142 | (202) 555-0142 | 202-555-0142
        202.555.0142 | 1-800-555-0199 | 555-0142 | 202-555-0142 ext. 12 | +44 (0)20 7946 0958
        020 7946 0958 | (020) 7946 0958 | 07700900123 | 0044 20 7946 0958 | (+44) 20 7946 0958
        030/23125000 | +49 30 23125-000 | 01 99 00 12 34 | 01.99.00.12.34 | +33.1.99.00.12.34
        +49 (0)30 / 23 12 50 00 | 202–555–0142 | (030) 12 34 56 78 | ０３（１２３４）５６７８
        ０３－１２３４－５６７８ | %2B442079460958 | +44+20+7946+0958 | 0471/12.34.56
        033203 123456
    """,
    "IP": """
        192.0.2.1 | 203.0.113.255 | 2001:db8::1 | 2001:0db8:0:0:0:ff00:42:8329 | ::1 | fe80::
        ::ffff:192.0.2.1 | 203.0.113.7.52144 | 192.0.2.1.53 | 2001:db8::1.443 | 64:ff9b::192.0.2.33
        0:0:0:0:0:FFFF:192.0.2.1 | 1:2:3:4:5:6:7:: | ::2:3:4:5:6:7:8 | fe80::a00:27ff:fe4e:66a1
    """,
    "DATE": """
        14 March 2031 | March 14, 2031 | March 14th | 14th of March | Mar. 14 | 14 Mar 2031
        Friday, March 14, 2031 | Fri 14 Mar | March 2031 | Jul  9 | 2031-07-09 | 2031/7/9
        7/9/2031 | 31/12/99 | 9-Jul-31 | 20310709 | 12/25 | 2031-07-09T06:05:00+05:30
        2031-07-09T06:05:00.123Z | 09/Jul/2031:06:05:00 +0200 | 9.7.2031 | 09.07.31
        14. März 2031 | Freitag, den 14. März | 3. Okt. 2031 | 1er août 2031 | 14 FÉVRIER
        vendredi 14 mars | 2031年3月14日 | ３月１４日 | 14. 3. 2031 | 2031년 3월 14일
        14th day of March, 2031 | 09MAR2031 | 9Mar31 | 09MAR2031:06:05:00 | 09mar31T06:05
        2031MAR09 | MAR2031 | 20310709T060500.123Z | 20310709060500Z | 20310709_060500
        2031-W28 | 2031W283 | 2031-190T06 | 2031-07-09Z | 2031-07-09T06-05-00 | 2031-07-09T23:59:60Z
        9999-12-31T23:59:59Z | +012031-07-09T06:05Z | 2031-07-09T06:05:00UTC | 2031-7-9T6:05
    """,
    "TIME": """
        9:05 | 23:59:59 | 06:05:00.123 | 8 am | 8PM | 8:30 p.m. | 8.30pm | 7 o'clock | 7 o’clock
        12 noon | 00:15UTC | 14 Uhr | 14.30 Uhr | 14:30 Uhr | 14h30 | 14 h 30 | 14時30分
        6 heures du matin | 9h du soir | 3 h 15 de l’après-midi | T06:05 | T060500,5+02
        060500Z | 06:05Z | 06:05:00+02 | 06:05:00-0500 | 23:59:60
    """,
    "MONEY": """
        $5 | $1,250.50 | $ 20 | £3.5m | €2bn | US$40 million | ¥1000 | ₹12,50,000 | USD 300
        300 USD | 45 dollars | 3 dollars and 50 cents | 20$ | 1.250,50 € | 1 250,50 € | 20,- €
        3 Mio. Euro | 2,5 Milliarden US-Dollar | 2 millions d’euros | CHF 1'250.50 | 100元 | 3万円
        -5 € | Rs. 500 | 36 亿美元 | 35万ドル | $5-10 million | £1.5–2bn | €1 250 000 | €1 250,50
        4 Millionen britische Pfund | 90 kanadischen Dollar | 70 Pfund Sterling
    """,
    "PERCENT": """
        5% | 0.5 % | 12,5 % | -3% | 40 percent | 40 per cent | 7 Prozent | 7 pour cent | ５０％
    """,
    "NUMBER": """
        0 | 007 | 1712345678 | -12 | −12 | 3.14 | .5 | 1,250 | 1,250.5 | 1.250,5 | 1 250 000 | 0,5
        3/4 | 2 1/2 | 2½ | 6e23 | 2^10 | 40k | 3 million | 3,5 Millionen | 3万 | ٤٢ | १२३
        912.34.56.78 | 078.05.1120 | 756.1234.5678.97 | 555.01.42 | 1.85.05.78.006.084.36
    """,
    "MENTION": "@ana | @Ana_Lee99 | @jürgen | ＠ana | @ana-lee | @2ana",
    "HASHTAG": "#tag | #2031goals | #größe | #новости | #हिन्दी",
    "CREDIT_CARD": """
        4111111111111111 | 4111 1111 1111 1111 | 5555-5555-5555-4444 | 3782 822463 10005
        2223003122003222 | 4111.1111.1111.1111
    """,
    "IBAN": """
        DE89370400440532013000 | DE89 3704 0044 0532 0130 00 | GB82 WEST 1234 5698 7654 32
        gb82west12345698765432 | NO93 8601 1117 947
    """,
}
CASES = [
    (label, spelling.strip())
    for label, spellings in SPELLINGS.items()
    for spelling in spellings.strip().replace("\n", "|").split("|")
]
each_spelling = pytest.mark.parametrize(("label", "entity"), CASES)


def assert_found(label, entity, frame):
    start = frame.index("{}")
    line = frame.format(entity)
    assert Rules().extract(line) == [Span(start, start + len(entity), label)], line


def assert_masked(entity, frame):
    """Assert that nothing of an entity is readable, in whatever spans."""
    start, line = frame.index("{}"), frame.format(entity)
    masked = {i for span in Rules().extract(line) for i in range(span.start, span.end)}
    assert masked >= {i for i, c in enumerate(entity, start) if c.isprintable() and c != " "}, line


def test_every_label_has_spellings():
    assert tuple(SPELLINGS) == LABELS


@each_spelling
def test_found_whole_in_any_surroundings(label, entity):
    for frame in ["{}", "It is {}, I think", "({})", 'say "{}"!', "😀 {}?", "a\t{}\tb", "<{}>"]:
        assert_found(label, entity, frame)
    if label != "HASHTAG":  # which may itself be Chinese, as may the last part of a path
        open_ended = entity.endswith(("/", "郎"))
        assert_found(label, entity, "请看{}。" if open_ended else "请看{}谢谢。")


@pytest.mark.parametrize(
    ("label", "entity"),
    [case for case in CASES if case[0] in ("PHONE", "IP", "DATE", "TIME", "CREDIT_CARD", "IBAN")],
)
def test_an_underscore_may_touch_it(label, entity):
    for frame in ["_{}_", "key_{}", "{}_access.log"]:
        assert_found(label, entity, frame)


@each_spelling
def test_an_escape_may_touch_it(label, entity):
    for escape in [
        *(r"\n", r"\r\n", r"\t", r"\\n", r"\u003c", r"\u00a0", r"\x22", r"\xc2\xa0"),
        *("&nbsp;", "&quot;", "&#60;", "&#x3E;", "&amp;lt;"),
    ]:
        assert_found(label, entity, f"from{escape}{{}}{escape}to")
    for colour in ["\x1b[31m", "\x1b[m", "\x1b[01;31m\x1b[K", r"\033[1m", r"\e[0m", r"\u001b[0m"]:
        assert_found(label, entity, f"{colour}{{}}{colour}")
    for escape in ["%20", "%3D", "%0A", "%0d%0a", "%22", "%2520", "%C2%A0"]:
        frame = f"from{escape}{{}}" + ("" if label == "URL" else f"{escape}to")
        if escape[1:].isdigit() and (entity[0].isdigit() or entity[0] in ".:$"):
            # The digits of the escape may belong to the entity, and are then masked with it.
            assert_masked(entity, frame)
        else:
            assert_found(label, entity, frame)


def test_a_colour_code_may_have_lost_its_first_character():
    assert_found("IP", "203.0.113.7", "[31m{}[0m")


ENCODINGS = [
    lambda c: f"\\u{ord(c):04x}",
    lambda c: f"\\U{ord(c):08X}",
    lambda c: "".join(f"\\x{byte:02x}" for byte in c.encode()),
    lambda c: "".join(f"%{byte:02X}" for byte in c.encode()),
    lambda c: f"&#{ord(c)};",
    lambda c: f"&#x{ord(c):x};",
    lambda c: f"&{html.entities.codepoint2name.get(ord(c), f'#{ord(c)}')};",
]


@pytest.mark.parametrize(("label", "entity"), [case for case in CASES if "%" not in case[1]])
def test_its_characters_may_be_escaped(label, entity):
    for encode in ENCODINGS:
        signs_only = "".join(c if c.isascii() and c.isalnum() else encode(c) for c in entity)
        assert_found(label, signs_only, "a {} b")
        if len(entity) > 1 and encode("a") != "%61":  # no encoder escapes letters with %
            assert_found(label, "".join(map(encode, entity)), "a {} b")


@pytest.mark.parametrize(("label", "entity"), [case for case in CASES if "%" not in case[1]])
def test_an_invisible_character_may_stand_anywhere_in_it(label, entity):
    rng = random.Random(entity)
    invisible = [*"\xad\u200b\u200c\u200d\u2060\ufeff\ufe0f", "&shy;", r"\u200b", "%E2%80%8B"]
    separators = [*"\u200e\u202c\u2066\u061c\x08\x7f\x9f"]
    for at in range(1, len(entity)):
        split = entity[:at] + rng.choice(invisible) + entity[at:]
        if label == "NUMBER" and entity.count(".") > 1:  # a half may be a whole IP or DATE
            assert_masked(entity[:at] + "\xad" + entity[at:], "{}")
        else:
            assert_found(label, split, "a\xadb \u202a{} c")
        # These also stand between entities, so the halves may be masked one by one.
        assert_masked(entity[:at] + rng.choice(separators) + entity[at:], "{}")
    assert_found(label, "\u200b".join(entity), "{}")


def test_a_colour_code_may_highlight_part_of_an_entity():
    assert_found("EMAIL", "ana@\x1b[31mexample\x1b[0m.org", "{}")
    assert_found("CREDIT_CARD", "4111\x1b[31m1111\x1b[0m11111111", "{}")


@pytest.mark.parametrize(
    ("label", "entity"),
    [case for case in CASES if case[0] in ("PHONE", "CREDIT_CARD", "IBAN", "MENTION", "HASHTAG")],
)
def test_an_invisible_character_may_part_it_from_a_word(label, entity):
    for frame in ["word\u2066{}\u2069", "word\x1b[31m{}\x1b[0m"]:
        assert_found(label, entity, frame)


def ipv6_spellings(rng):
    """Yield one random address in full, and with :: for every possible run of groups."""
    groups = [
        f"{rng.getrandbits(rng.choice([4, 8, 16])):{rng.choice(['x', '04X'])}}" for _ in range(8)
    ]
    groups[0], groups[-1] = rng.choice(["2001", "fe80", "64"]), f"{rng.getrandbits(8):x}1"
    for parts in (groups, [*groups[:6], f"192.0.2.{rng.randrange(256)}"]):
        yield ":".join(parts)
        for first, last in itertools.combinations(range(9 if parts is groups else 7), 2):
            yield ":".join(parts[:first]) + "::" + ":".join(parts[last:])


@pytest.mark.parametrize("seed", range(4))
def test_ipv6_in_every_form(seed):
    for address in set(ipv6_spellings(random.Random(seed))) - {"::"}:
        ipaddress.IPv6Address(address)
        for frame in [
            *("{}", "source:{}", "src:{}", "ip6:{}", "IPv6:{}", "eth0:{}.", "[{}]:443", "{}/64"),
            *("{}:51234", "{}: refused", "{}:failed", "{}%eth0", "{}%12", "{}%41"),
            *(["unknown[{}]", " -{}"] if len(address) > 8 else []),
        ]:
            start, line = frame.index("{}"), frame.format(address)
            found = [span for span in Rules().extract(line) if span.label != "NUMBER"]
            assert found == [Span(start, start + len(address), "IP")], line


@pytest.mark.parametrize(
    "date", ["2031-07-09", "20310709", "2031-W28-3", "2031W283", "2031-190", "2031190"]
)
def test_iso_8601_in_every_form(date):
    for clock, fraction, offset in itertools.product(
        ["06", "06:05", "06:05:00", "0605", "060500"],
        ["", ".5", ",5", ".123456789", ",123456"],
        ["", "Z", "+02", "-05:30", "+0530"],
    ):
        stamp = f"{date}T{clock}{fraction}{offset}"
        assert_found("DATE", stamp, "at {}.")
        interval = f"R/{stamp}/{stamp}"
        assert [interval[s.start : s.end] for s in Rules().extract(interval)] == [stamp, stamp]


@each_spelling
def test_no_break_spaces_and_decomposed_accents_break_nothing(label, entity):
    decomposed = "".join(unicodedata.normalize("NFD", c) if c < "\u1100" else c for c in entity)
    for variant in (decomposed, entity.replace(" ", "\xa0"), entity.replace(" ", "\u202f")):
        assert_found(label, variant, "cafe\u0301 {} ok")


@each_spelling
def test_two_in_a_row_stay_two(label, entity):
    for separator in (", ", "; ", " or "):
        line = entity + separator + entity
        assert [line[s.start : s.end] for s in Rules().extract(line)] == [entity, entity]
