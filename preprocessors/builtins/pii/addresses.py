"""Patterns for ADDRESS: a street with its number, and postcodes."""

from preprocessors.builtins.rules.patterns.common import (
    DIGITS_END,
    DIGITS_START,
    END,
    LATIN,
    SPACED,
    START,
    UNSPACED,
    Cue,
    Rule,
    any_of,
)
from preprocessors.helpers import alphabet

CAPITAL = rf"(?-i: [A-Z{alphabet.LATIN}äé] )"  # the fold loses the case of other letters
AT_CAPITAL = rf"(?-i: (?=[A-Z{alphabet.LATIN}{alphabet.LETTER}äé]) )"
NAME = rf"{CAPITAL} [{LATIN}'-]*"

US_STATE = """(?:
    A[KLRZ] | C[AOT] | D[CE] | FL | GA | HI | I[ALN] | K[SY] | LA | M[ADEINOST] | N[CDEHJMVY]
  | O[HKR] | PA | RI | S[CD] | T[NX] | UT | V[AT] | W[AIVY]
)"""
# The United States, Brazil, the United Kingdom and Canada
POSTCODE = rf"""(?-i:
    {US_STATE} [ ] \d{{5}} (?: -\d{{4}} )? | \d{{5}} - \d{{3,4}}
  | [A-PR-UWYZ] [A-HK-Y]? \d [A-Z\d]? [ ] \d (?! [GMT]B | ST | ND | RD | TH ) [ABD-HJLNP-UW-Z]{{2}}
  | [ABCEGHJ-NPRSTVXY] \d [A-Z] [ ]? \d [A-Z] \d
) {DIGITS_END} (?!-\d)"""
# Other postcodes look like any number, so they need a town, and a street or comma before them.
TOWN = rf"""(?:
    (?: \d{{4,5}} | \d\d-\d{{3}} | \d{{3}}[ ]\d\d | \d{{4}} (?: -\d{{3}} | [ ]? (?-i: [A-Z]{{2}} ) )
    ) [ ] {CAPITAL} (?-i: [{LATIN}] ) [{LATIN}-]*
)"""
LISTED_TOWN = rf"(?! \d{{4}} [ ] . (?-i: [^A-Z] ) | \d\d000 ) {TOWN}"  # not a year or an amount
AND_TOWN = rf"(?: ,? [ ] {TOWN} )?"
HOUSE = r"(?! (?: 19 | 20 ) \d\d ) \d{1,4} [a-z]? (?: [/-] \d{1,4} [a-z]? )?"  # not a year
HOUSE_LAST = rf"{HOUSE} {END} (?! [.,:]\d | % ) {AND_TOWN}"

ENGLISH_KIND = any_of("""
    street st avenue ave road rd boulevard blvd lane ln drive dr court ct place pl terrace way
    square crescent close parkway pkwy highway hwy circle trail gardens mews
""")
FLAT = rf"(?: \.? ,? [ ] {any_of('apt apartment suite ste unit flat')} \.? [ ] \#? \w{{1,4}} )"
# 221B Baker Street, 350 W 5th Ave., Suite 12
ENGLISH = rf"""
    (?: \d\d?/ )? \d{{1,5}} [a-z]? [ ] (?! (?: hard | google | flash | usb ) [ ]drive ) (?:
        (?: (?: {NAME} | [NSEW]\. | \d{{1,3}} (?: st | nd | rd | th ) ) [ ] ){{1,3}}
        {AT_CAPITAL} {ENGLISH_KIND}
      | (?! way | for | the | and | more ) [a-z]{{3,}} [ ] (?: street | avenue )
    ) (?: [ ] (?-i: [NS][EW] ) )? {FLAT}? {END}
"""
FRENCH = rf"""
    \d{{1,4}} (?: [ ]? (?: bis | ter ) )? ,? [ ]
    {any_of("rue avenue boulevard bd allée impasse chemin quai")} [ ]
    (?: (?: de | du | des | la ) [ ] | [dl]' )* (?: g[ée]n[ée]ral[ ] | docteur[ ] )?
    {NAME} (?: [ ] {NAME} )? {AND_TOWN}
"""
LEADING_KIND = any_of("""
    c/ avenida avda[.]? av[.] paseo plaza carrer carretera ctra[.]? camino rua praça travessa via
    viale piazza corso ulica aleja strada jalan jl[.]
""")
# Calle de Alcalá 42, ul. Długa 5/7
KIND_FIRST = rf"""
    (?<![\d{SPACED}]) (?: {AT_CAPITAL} {LEADING_KIND} | {any_of("calle ul[.] ул[.] улица вул[.]")} )
    [ ] (?: (?: d[aeio][ls]? | della ) [ ] )? (?: l[ao]s? [ ] )?
    {AT_CAPITAL} (?: [{SPACED}'.-] | [ ] (?: {AT_CAPITAL} | (?=[dl][aeio]) ) ){{2,20}}
    ,? [ ] (?: (?: n[o{alphabet.LETTER}{alphabet.OTHER}] | д ) \.? [ ]? )? {HOUSE_LAST}
"""
TRAILING_KIND = any_of("""
    straße strasse str[.] weg platz gasse allee straat laan gracht plein gatan vägen gade vej veien
    katu
""")
# Hauptstraße 5, Berliner Str. 12a
WORD_AND_NUMBER = (
    rf"{START} {CAPITAL} [{LATIN}-]+ (?: (?<=er) [ ] [{LATIN}]{{3,7}} )? \.? [ ] (?=\d)"
)
KIND_LAST = rf"[{LATIN}-]{{2,}} [ ]? {TRAILING_KIND} [ ] {HOUSE_LAST}"
EAST_ASIAN = rf"""
    [{UNSPACED}]{{2}} (?: 路 | 街 ) \d{{1,4}} 号
  | {START} \d\d? 丁目 \d{{1,3}} (?: (?: 番 | - ) \d{{1,3}} )* (?: 番 | 号 )?
"""
POSTCODE_WORD = any_of("""
    zip zip.?code post.?code postal.?code plz postleitzahl code_postal código_postal c[.]p cep
    kod_pocztowy pin.?code индекс 邮编
""")

ADDRESS_WORD = any_of("""
    address street adresse anschrift adres dirección domicilio indirizzo endereço адрес
""")
WORDS = rf"[{SPACED}] [{SPACED}'./-]* (?: ,? [ ] [{SPACED}] [{SPACED}'./-]* ){{0,4}}"
# After such a word, a street may be of any kind.
ANY_STREET = rf"""
    {HOUSE} ,? (?: [ ] {AT_CAPITAL} [{SPACED}'-]+ ){{1,4}}
  | {AT_CAPITAL} {WORDS} ,? [ ] {HOUSE_LAST}
"""

ADDRESSES: list[Rule | Cue] = [
    Rule("ADDRESS", rf"{DIGITS_START} (?<!\d[,:/-]) (?: {ENGLISH} | {FRENCH} | {POSTCODE} )"),
    Rule("ADDRESS", KIND_FIRST),
    Rule("ADDRESS", rf"{START} (?: p\.?[ ]?o\.?[ ]?box | postfach ) [ ] \d+"),
    Rule("ADDRESS", EAST_ASIAN),
    Cue(rf'{START} {ADDRESS_WORD} "? : \s* "?', [Rule("ADDRESS", ANY_STREET)]),
    Cue(r", [ ] (?=\d\d)", [Rule("ADDRESS", LISTED_TOWN)]),
    Cue(
        rf"""(?<![\d.{SPACED}]) {POSTCODE_WORD} (?: [ ]is )? [ .:="']{{1,4}}""",
        [Rule("ADDRESS", rf"(?: \d{{4,8}} | \d{{2,5}} [ -] \d{{2,4}} ) {DIGITS_END}")],
    ),
]
STREET_NAMES = Cue(WORD_AND_NUMBER, [Rule("ADDRESS", KIND_LAST)], included=True)
