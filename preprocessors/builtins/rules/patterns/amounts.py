"""Patterns for NUMBER, PERCENT and MONEY."""

from preprocessors.builtins.rules.patterns.common import (
    DIGITS_END,
    DOTTED_GROUPS,
    END,
    LATIN,
    LONG_DOTTED,
    START,
    WORD,
    Rule,
    any_of,
    cue,
    listed,
    listed_word,
)
from preprocessors.helpers.alphabet import CURRENCY, FRACTION, LETTER

# Unlike other entities, an amount is not cut out of an identifier such as x_1.
AMOUNT_START = rf"(?<![{WORD}]) (?<!\d\.)"
AMOUNT_END = rf"(?![{WORD}]) (?!\.\d)"

# Not the hyphen of 3-4, B-52 or the Hebrew ב-15.
SIGN = rf"(?: (?<![{WORD}{LETTER}{FRACTION}{CURRENCY}$%)\]./-]) - )"
# 1 250 000,5, but not the status and size in an access log: "GET /" 200 512
SPACED_FIGURE = r"""(?<!"[ ]) [1-9]\d{0,2} (?: [ ']\d{3} )+ (?: [.,]\d+ )? (?!\d)"""
UNSPACED_FIGURE = r"""(?:
    (?: [1-9]\d{0,2} (?: ,\d{3} )+                  # 1,250,000.5
      | [1-9]\d? (?: ,\d\d )+ ,\d{3}                # 12,50,000.5 in India
    ) (?: \.\d+ )? (?!\d)
  | [1-9]\d{0,2} (?: \.\d{3} )+ (?: ,\d+ )? (?!\d)  # 1.250.000,5
  | (?!0\d\d) \d{1,9} ,\d{1,6} (?!\d) (?!,\d)       # 0,5 but not 1,2,3 or a card and its CVV
  | \d+ (?: \.\d+ )?
  | (?<![.,)\]]) \.\d+                              # .5
)"""
FIGURE = rf"(?: {SPACED_FIGURE} | {UNSPACED_FIGURE} )"
ENGLISH_SCALE = any_of("hundred thousand million billion trillion lakh crore mln bln tln bn mn")
SCALE_WORD = rf"""(?:
    [ -]? {ENGLISH_SCALE} {END} | [ ]? (?: mio | mrd ) \.? {END} | [ ] {listed_word("scales")}
)"""
# 1億2500万, 2만 6750
MYRIADS = r"""(?:
    [ ]? [千천]? [万億亿兆만억]+ (?: [ ]? \d{1,4} [千천]? [万億亿만억] )*
    (?: [ ]?\d[千천] | \d{1,4} )?
)"""
SCALE = rf"(?: {MYRIADS} | {SCALE_WORD} | (?: k | mil ) {END} )"

UNSIGNED = rf"""
    {AMOUNT_START} (?<!\d,) (?:
        (?: \d{{1,2}} [ ]{{1,2}} )? (?<!/) \d{{1,3}} / \d{{1,3}} (?!/\d)  # 3/4 and 2 1/4
      | \d* {FRACTION}
      | \d+ (?: \.\d+ )? (?: e | (?: [x×]10 )? \^ ) [+-]? \d{{1,3}}        # 6e23 and 6x10^23
      | \d+ \.\d+ (?: [ ]?k | b )                                         # 1.2b, not 2b
      | {FIGURE} {SCALE}?
    ) {AMOUNT_END}
"""
# A dash before a phone or card number is a bullet.
NUMBER = rf"(?: {SIGN} (?! 0\d | \d{{16}} ) )? {UNSIGNED}"
LISTED_NUMBER = rf"(?<=\d,) -? \d+ (?: \.\d+ )? {AMOUNT_END}"  # the 2 and the 3 of 1,2,3

PERCENT_WORD = rf"""(?:
    (?: per[ ]?cent | pct | pour[ ]?cent ) {END}
  | (?<!\d) {listed_word("percent")} | {listed("unspaced_percent")}
)"""
# The last lookahead leaves out 50%50, and escapes that are not UTF-8, such as the one in a+5%E9b.
PERCENT = rf"""
    {SIGN}? {AMOUNT_START} (?!\d{{10}})    # not the card in LIKE '%4111111111111111%'
    {FIGURE} (?: [ ]? % (?![0-9a-f]\d) | [ -]? {PERCENT_WORD} )
    # Turkish puts it first. But %245 is $5, escaped.
  | (?: (?<![^ \t(]) % (?!2\d\d) | {START} {listed("percent_first")} [ ] )
    \d{{1,3}} (?: [.,]\d\d? )? {AMOUNT_END} (?!%)
"""

CODE = any_of("""
    usd eur gbp jpy chf cad aud nzd cny rmb hkd sgd inr krw rub brl mxn zar sek nok dkk pln czk
    huf aed btc
""")
SYMBOL = rf"""(?:
    {START} (?: (?: us | u\.s\.? | c | hk | nz ) [ ]? | {CODE} | a | au | ca | nt | r | s ) \$
  | [${CURRENCY}]
)"""
NATION = any_of("""
    us u[.]s[.] american australian canadian chinese japanese british swiss french dutch indian
    russian turkish mexican schweizer
""")
GERMAN_NATION = any_of("""
    amerikanisch australisch kanadisch chinesisch japanisch britisch indisch russisch mexikanisch
""")
OTHER_UNIT = any_of("""
    dollars? euros? pounds? francs? yens? yuans? rupees? cents? centimes? pence renminbi pesos?
    lira lire guilders? kroner shillings? dinars? dirhams? bucks quid bitcoins? franken
    livres_sterling pfund_sterling pounds_sterling
""")
UNIT = rf"(?: {OTHER_UNIT} {END} | (?<=[ ]) {listed_word('currencies')} )"
UNSPACED_UNIT = listed("unspaced_currencies")
# Without a currency, 5m is metres, and 5千米 kilometres.
PRICE_SCALE = rf"(?: {SCALE} | (?: [ ]?m (?:il)? | b | tn ) {END} | [千천] )"
SHORT_FIGURE = r"\d{1,3} (?: [.,]\d\d? )?"
PRICE = rf"""(?:
    {SHORT_FIGURE} [–-] {SHORT_FIGURE} {PRICE_SCALE}    # both ends of 5-10 million share the scale
  | (?: {SPACED_FIGURE} (?![ .–-]\d)                    # not the 202 of $5 202-555-0142
      | [1-9]\d{{0,2}} (?: [ ']000 )+
      | {UNSPACED_FIGURE}
    ) {PRICE_SCALE}?
)"""
# $5, US$ 3 million, EUR 5,99
CURRENCY_FIRST = rf"""
    (?: {SYMBOL} | {START} (?: {CODE} | (?-i: Rs [. ] | Rp\.? ) ) ) [ ]? {PRICE} (?!\d)
    (?: [ ] (?: {CODE} | dollars ) {END} )?
"""
# 5 €, 20,- CHF, 30 MUSD, 2 millions d'euros, 3 dollars and 50 cents
CURRENCY_LAST = rf"""
    {SIGN}? {AMOUNT_START} {FIGURE} (?: ,- | {PRICE_SCALE} \.? )? (?: [ ]d[ei] )? (?:
        [ ]? {CURRENCY} (?!\d)
      | \$ (?!\d) | [ ] (?: us )? \$ (?![ ]?\d)    # in "2019 $ 5" the sign goes with the 5
      | [ ]? {UNSPACED_UNIT}
      | [ ]? m? {CODE} (?: [ ] {ENGLISH_SCALE} )? {END}
      | (?: [ -] | [ ]d' )? (?: {NATION} [ -] | {GERMAN_NATION} e[nrs]? [ ] )?
        {UNIT}
        (?: [ ] (?: and[ ] )? \d\d? [ ] cents {END} )?
    )
"""

# Like 21st and 21e, the German "im 21. Jahrhundert" holds no number. An article before it and a
# noun after it tell its dot from the end of a sentence. "Am" is left out for "I am 21. She is".
ARTICLE = any_of("der die das de[mns] im zu[mr] beim vom seine[mnrs]? ihre[mnrs]? ihr")
GERMAN_ORDINAL = r"[1-9]\d{0,2} \. [ ] (?! (?-i: [^A-Z] ) )"

AMOUNT_RULES = [
    Rule("MONEY", CURRENCY_FIRST),
    Rule("MONEY", CURRENCY_LAST),
    Rule("PERCENT", PERCENT),
    Rule(None, rf"\d{{1,3}} (?: \.\d+ ){{2,3}} {AMOUNT_END}", cue=cue("version kernel")),
    Rule("NUMBER", NUMBER),
    Rule("NUMBER", LISTED_NUMBER),
    Rule("NUMBER", rf"(?: {AMOUNT_START} {LONG_DOTTED} | (?<=_) {DOTTED_GROUPS} ) {DIGITS_END}"),
    # 180ml holds no number, so 1,800ml must not hold a 1.
    Rule(None, rf"{AMOUNT_START} \d{{1,3}} (?: ,\d{{1,3}} )+ [{LATIN}]"),
    Rule(None, GERMAN_ORDINAL, cue=rf"{START} {ARTICLE} [ ]"),
]
