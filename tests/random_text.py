"""Seeded text that reaches the corners of the scanner."""

import random
import sys

import numpy as np

from preprocessors.builtins.rules.build import alphabet_for
from preprocessors.builtins.rules.matching import shipped_table
from preprocessors.builtins.rules.patterns import RULES
from preprocessors.helpers import alphabet

ALPHABET = alphabet_for(RULES)
SYMBOLS = alphabet.SYMBOLS + "".join(
    chr(0xE000 + number) for number in range(len(alphabet.SYMBOLS), len(ALPHABET.symbols))
)
"""A character for each symbol: a private one for those that several scripts' letters share."""

PIECES = """
    https://example.org/a_(b)?c=1 www.example.org example.de t.co/a1 http://t.co/a1 ftp://box:21
    ana.lee@example.org 192.0.2.1 2001:db8::1 ::1 @ana RT@ana #tag #日本 +1~202-555-0142
    (020)~7946~0958 0049~30~901820 call~me~on~79460958 ISBN~0123456789 version~1.2.3.4
    4111~1111~1111~1111 4111111111111112 card~501800000009 DE89~3704~0044~0532~0130~00
    GB82WEST12345698765432 Wednesday,~September~the~3rd,~2031 14.~März~2031 2031-07-09T06:05:00Z
    7/9/31 9.7.2031 2031年7月9日 8:30~p.m. 14~h~30 à~8~h $1,250.50 3~Mio.~Euro 12,5~% 1~000~000
    -4/5 6e23 ½ <~number~_~1~> 7c1e02aa-91bd-4f30-8212-5550142abcde and~so~on~for~a~while
    db+x2://a:b@c/字?d={"e":[1]} to=a%40example.org 王@example.org @a.b ip_192.0.2.1.443 $5-10m
    src:64:ff9b::192.0.2.33 912.34.56.78 09MAR2031 2031W283T0605,5Z logo@2x.png
    blk_-4111111111111111110 %20.1.2.3 %4012888888881881 'a.co/b','c' |url=a.co/b|c
    <http://a.co/?b|c> http://a.co/a%20b?tel=%2B442079460958&to=j%C3%BC%40example.org 081109~204106
    14~de~marzo~del~2031 1-го~мая 2,5~млрд.~долл. ב-15% %20 1億2500万ポンド 午後7時 тел.~79460958
"""
NOISE = [
    *" " * 12,
    *"0123456789" * 2,
    *".,:-/" * 3,
    *alphabet.SYMBOLS.replace("\n", ""),
    *"É٣\xa0😀𠀡",
]
ESCAPES = r"\n \\t \u0040 \x2e %20 %0A %2540 &#49; &shy; &amp; \e[0m"
NOISE += [*"\xad\x02" * 4, *ESCAPES.split()]


def random_lines(seed, count):
    """Return lines of entities, near misses and noise, run together."""
    pieces = [piece.replace("~", " ") for piece in PIECES.split()]
    table = shipped_table("rules", np)
    transitions = table.transitions.reshape(-1, table.width)
    letters = {number: letter for letter, number in ALPHABET.letters.items()}
    written = [letters.get(number, symbol) for number, symbol in enumerate(SYMBOLS)]

    def mutated(rng):
        characters = list(rng.choice(pieces))
        for _ in range(rng.choice([0, 0, 1, 2])):
            at = rng.randrange(len(characters) + 1)
            characters[at : at + rng.randrange(2)] = rng.choices(NOISE, k=rng.randrange(3))
        return "".join(characters)

    def wandered(rng):
        """Follow the table, to reach corners of the patterns that no example covers."""
        state, text = table.start_state // table.width, ""
        for _ in range(rng.randrange(40)):
            row = transitions[state].tolist()
            if onward := sorted(set(row) - {0}):
                state = rng.choice(onward)
                text += rng.choice([s for s, to in zip(written, row, strict=True) if to == state])
        return text.replace("\n", " ")

    def anything(rng):
        return chr(rng.choice([rng.randrange(11, 0xD800), rng.randrange(0xE000, sys.maxunicode)]))

    def repeated(rng):
        return mutated(rng)[: rng.randrange(1, 9)] * rng.randrange(40)

    def line(rng):
        makers = rng.choices(
            [mutated, wandered, anything, repeated], [12, 4, 1, 1], k=rng.randrange(6)
        )
        return "".join(make(rng) + rng.choice(["", " ", " ", ",", "-", "."]) for make in makers)

    rng = random.Random(seed)
    return [line(rng) for _ in range(count)]
