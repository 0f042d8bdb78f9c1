"""Patterns for DATE and TIME, and for NUMBER, PERCENT and MONEY."""

from preprocessors.builtins.rules.patterns.common import (
    AFTER_SPACE,
    DIGITS_END,
    DIGITS_START,
    DOTTED_GROUPS,
    END,
    LATIN,
    LONG_DOTTED,
    START,
    WORD,
    WORD_END,
    Rule,
    any_of,
    cue,
    listed,
    listed_word,
)
from preprocessors.helpers import alphabet
from preprocessors.helpers.alphabet import CURRENCY, FRACTION, LETTER, MARK

# DATE and TIME

HOUR = r"(?: [01]?\d | 2[0-4] )"
HOUR_OF_12 = r"(?: 1[0-2] | 0?[1-9] )"
SIXTY = r"[0-5]\d"
SECOND = r"(?: [0-5]\d | 60 )"
SECONDS = rf"(?: :{SECOND} (?: \.\d+ | ,\d{{3}} (?!\d) )? )"
ZONE = any_of("utc gmt bst cet cest [ecmp][sd]t")
PADDED_HOUR = r"(?: [01]\d | 2[0-4] )"
OFFSET = rf"(?: z | {ZONE} | [+-] [01]\d (?: :? {SIXTY} )? )"
# ISO 8601: 06, 0605, 06:05:00.5, 060500,5+02. A comma that leads to more is a CSV file's.
ISO_CLOCK = rf"{PADDED_HOUR} (?: :?{SIXTY} (?: :?{SECOND} )? )?"
ISO_TIME = rf"""(?:
    {ISO_CLOCK} (?: [.,]\d{{1,12}} )? {OFFSET} (?!-\d)
  | {ISO_CLOCK} (?: \.\d+ | ,\d{{1,9}} (?! [,.-]\w | [ :]\d | [@_+'] ) )?
)"""
MERIDIEM = rf"(?: [ ]? [ap] (?: \.[ ]?m\. | (?: \.[ ]? | [ ] )? m {END} | [ ]\.[ ]m[ ]\. ) )"
FRENCH_HOUR = rf"{HOUR} [ ]? (?: h | heures? ) {END}"
AFTER_A = rf"(?<=[à{MARK}][ ])"  # "à 8 h" is a time, "8 h" alone a duration
PART_OF_DAY = rf"(?: du[ ]matin | du[ ]soir | de[ ]l'apr (?: {alphabet.LATIN} | e{MARK}? ) s-midi )"

# 8:30 p.m., 8:30p, 14.30 Uhr, 06:05:00Z, T060500, 7 o'clock, 14 h 30, à 8 h, 14時30分
TIME = rf"""
    {DIGITS_START} (?<!\d:) (?:
        (?: {HOUR} :{SIXTY} {SECONDS}? | {HOUR_OF_12} (?: \.?{SIXTY} )? ) {MERIDIEM}
      | {HOUR_OF_12} :{SIXTY} [ap] {END}
      | {HOUR} (?: [:.]{SIXTY} )? [ ]? uhr {END}
      | {HOUR} :{SIXTY} (?: {SECONDS} (?: \+[01]\d (?: :?{SIXTY} )? | -[01]\d[03]0 )? )?
        (?: z | {ZONE} )? {DIGITS_END} (?!:\d)
      | (?-i:T) {PADDED_HOUR} (?: :{SIXTY} {SECONDS}? | {SIXTY} {SECOND} (?: [.,]\d+ )? )
        {OFFSET}? {DIGITS_END}
      | (?-i:T)? {PADDED_HOUR} {SIXTY} (?: {SECOND} (?: [.,]\d+ )? )? (?-i:Z) {END}
      | {PADDED_HOUR} {SIXTY} {SECOND} \+ [01]\d [03]0 {DIGITS_END}
      | {HOUR_OF_12} [ ] (?: o'?[ ]?clock | noon | midnight ) {END}
      | {HOUR_OF_12} [ ]? (?: h | heures? ) (?: [ ]? {SIXTY} )? [ ] {PART_OF_DAY} {END}
      | {HOUR} (?: h | [ ]h[ ] | [ ]heures[ ] ) {SIXTY} {DIGITS_END}
      | {AFTER_A} {FRENCH_HOUR}
      | {HOUR} [:.]{SIXTY} [ ] (?: uur | hodin ) {END}
      | {HOUR} [時时点시] [ ]? [0-5]?\d [分분] (?: [0-5]?\d 秒 )?
    )
"""

DAY = r"(?: [12]\d | 3[01] | 0?[1-9] )"
MONTH = r"(?: 1[0-2] | 0?[1-9] )"
YEAR = r"(?: 1\d | 2[01] ) \d\d"
PADDED_DAY = r"(?: [12]\d | 3[01] | 0[1-9] )"
PADDED_MONTH = r"(?: 1[0-2] | 0[1-9] )"
ORDINAL = r"(?: st | nd | rd | th | er )"

ENGLISH_MONTH = listed("months_before_day")
FULL_MONTH = listed("main_months")
SHORT_MONTH = listed("short_months")
MONTH_NAME = rf"(?: {FULL_MONTH} | {SHORT_MONTH} )"
MONTH_DOTTED = rf"(?: {FULL_MONTH} | {SHORT_MONTH} \.? )"
WEEKDAY_NAME = listed("main_weekdays")
SHORT_WEEKDAY = any_of("mon tue tues wed thu thur thurs fri (?-i:Sat) (?-i:Sun)")
WEEKDAY = rf"{START} (?: {WEEKDAY_NAME} | {SHORT_WEEKDAY} \.? ) (?: [ ]?, )? [ ]"

COMMA = r"(?: [ ]?,[ ]? | [ ] )"
AND_YEAR = rf"(?: (?: {COMMA} | [ ]of[ ] ) {YEAR} )"
# "You may 5 times" has no date. "On may 5 we" and "from may 5 to" have.
NOT_THE_VERB = r"(?: (?<=[nm][ ]) | (?! (?-i:may) [ ]\d\d? [ ][a-z] ) )"
# Only English puts the month first: "im Juli 12 Prozent" and "im August 2,5 Prozent" have no date.
LEADING_MONTH = rf"(?: {ENGLISH_MONTH} | {SHORT_MONTH} \.? )"
NOT_A_DECIMAL = r"(?: (?<!m[ ]) | (?! [a-z]{5,9} [ ]\d\d? ,\d ) )"
THEN_DAY = rf"(?: [ ]{{0,2}} | [ ]the[ ] ) {DAY} {ORDINAL}?"
WORDED_DATE = rf"""
    (?: {WEEKDAY} (?: the[ ] | de[mn][ ] )? )? {START} (?:
        {NOT_THE_VERB} {MONTH_DOTTED} {THEN_DAY} {AND_YEAR}          # March 14, 2031
      | {NOT_THE_VERB} {NOT_A_DECIMAL} {LEADING_MONTH} {THEN_DAY}    # March 14
      | (?<!\d[.:]) (?! \d\d?[ ](?-i:may)[ ][a-z] )    # not "version 2 may work"
        {DAY} (?: {ORDINAL}? (?: (?: [ ]day )? [ ]of )? | \. ) [ ]?    # 14th of March, 14. März
        (?: {MONTH_DOTTED} {AND_YEAR} | {MONTH_NAME} )
      | {MONTH_DOTTED} [ ] {YEAR}                        # March 2031
    ) {END} (?![@%]) (?![.:]\d) (?!\.(?-i:[a-z]))          # not "14 jan.novak@example.org"
"""

OF = any_of("de del năm من عام من_عام")
ANY_MONTH = rf"(?: {any_of('ב ל מ')}? {listed('months')} )"  # Hebrew joins a preposition to it.
SECOND_NAME = rf"(?: / [{LETTER}]+ )"  # Arabic may give both of a month's names.
OF_YEAR = rf"(?: ,? [ ] (?: {OF} [ ] )? {YEAR} )"
ORDINAL_SIGN = rf"(?: \. | :[ae] | -? [{LETTER}]{{1,2}} )"  # 1. března, 1:a, 1º, 1-го
# martes, 14 de marzo del 2031; 14 марта; w lipcu 2031
DATE_IN_ANY_LANGUAGE = rf"""
    (?: (?: {AFTER_SPACE} {listed("weekdays")} ,? [ ] | {START} (?<!\d[.:]) )
        {DAY} {ORDINAL_SIGN}? [ ] (?! (?-i:may) ) (?: {OF} [ ] )?
        {ANY_MONTH} {SECOND_NAME}? {OF_YEAR}?
      | {AFTER_SPACE} {ANY_MONTH} [ ] (?: {OF} [ ] )? {YEAR}
    ) {WORD_END} (?![@%]) (?![.:]\d) (?!\.(?-i:[a-z]))
"""
CLOCK_WORD = any_of("kl[.] klockan pukul ore godz[.] godzinie saat")
HOUR_WORD = any_of("uur horas giờ часов часа")
# 7 de la mañana, 7 часов утра, sabah 7.30, 午後7時
TIME_IN_ANY_LANGUAGE = rf"""
    {DIGITS_START} (?<!\d:) {HOUR_OF_12} (?: [:.]{SIXTY} )? (?: [ ]{HOUR_WORD} )?
    [ ] {listed_word("periods")}
  | (?<![{alphabet.LATIN}\d._@-]) {listed("periods_first")} [ ]? (?: {HOUR_OF_12} | 0 )
    (?: [ ]? [時时点시] (?: [ ]? (?: [0-5]?\d [分분] | 半 | 반 ) )?
      | [:.]{SIXTY} {DIGITS_END} | [ ]बजे )
"""

CLOCK = rf"{HOUR} :{SIXTY} {SECONDS}?"
CENTURY_YEAR = r"(?: 19 | 20 ) \d\d"
WEEK = r"(?: w (?: 0[1-9] | [1-4]\d | 5[0-3] ) )"
DAY_OF_YEAR = r"(?: 00[1-9] | 0[1-9]\d | [12]\d\d | 3[0-5]\d | 36[0-6] )"
# File names have hyphens for the colons.
AND_TIME = rf"(?: t (?: \d\d-\d\d-\d\d (?: [.-]\d{{3}} )? z? | {ISO_TIME} | {CLOCK} {OFFSET}? ) )"
# 2031-07-09T06:05:00Z, 20310709, 2031-W28-3, 2031-190T06, 20310709_060500
ISO_DATE = rf"""
    (?: {WEEKDAY} )? {DIGITS_START} (?:
        {YEAR} - {MONTH} - {DAY} (?: {AND_TIME} | z )?
      | (?: \+\d\d )? \d{{4}} - {PADDED_MONTH} - {PADDED_DAY} {AND_TIME}    # any year, with a time
      | {YEAR} (?: -{WEEK} (?: -[1-7] )? | {WEEK} [1-7]? ) {AND_TIME}?
      | {YEAR} (?: {PADDED_MONTH} {PADDED_DAY} | -? {DAY_OF_YEAR} ) {AND_TIME}
      | {CENTURY_YEAR} {PADDED_MONTH} {PADDED_DAY}
        (?: [_-]? {PADDED_HOUR} {SIXTY} {SECOND} (?: \.\d+ )? z? | z )?
    ) {DIGITS_END}
"""
# 09MAR2031, 09MAR31:06:05:00, 2031MAR09, MAR2031
COMPACT_DATE = rf"""
    (?: {DIGITS_START} {DAY} {MONTH_NAME} (?: {YEAR} | \d\d ) (?: : {CLOCK} | {AND_TIME} )?
      | {DIGITS_START} {YEAR} {MONTH_NAME} {DAY}
      | {START} {MONTH_NAME} {PADDED_DAY}? {CENTURY_YEAR}
    ) {DIGITS_END}
"""
# 2031/7/9, 7/9/31, 9.7.2031, 9-Jul-31. An underscore may touch it.
SEPARATED_DATE = rf"""
    (?: {WEEKDAY} )? {DIGITS_START} (?:
        {YEAR} / {MONTH} / {DAY}
      | {YEAR} \. {MONTH} \. {DAY}
      | (?<!\d[/-]) (?:
            (?: {DAY} / {MONTH} | {MONTH} / {DAY} ) / (?: {YEAR} | \d\d ) (?!/\d)
          | (?: {DAY} - {MONTH} | {MONTH} - {DAY} ) - (?: {YEAR} | \d\d ) (?!-\d)
        )
      | (?: {DAY} - {MONTH} - | {DAY} / {MONTH} / | {MONTH} / {DAY} / ) {YEAR}    # ends of a range
      | (?: {DAY} \. {MONTH} | {MONTH} \. {DAY} ) \. {YEAR}
      | {DAY} \.[ ] {MONTH} \.[ ] {YEAR}
      | {PADDED_DAY} \. {PADDED_MONTH} \. \d\d           # padded, unlike version 2.6.15
      | {DAY} / {MONTH_NAME} / {YEAR} : {CLOCK} (?: [ ] [+-]\d{{4}} )?    # web server logs
      | {DAY} [/-] {MONTH_NAME} (?: [/-] (?: {YEAR} | \d\d ) )?
      | {MONTH_NAME} [/-] {DAY} (?: [/-] {YEAR} )?
      | {YEAR} [/-] {MONTH_NAME} [/-] {DAY}
    ) {DIGITS_END}
"""
# Two numbers are a fraction or a score unless something marks them as a day and a month.
YEARLESS_DATE = rf"""
    (?: {WEEKDAY} {DAY} [/.] {DAY}
      | {DIGITS_START} (?<!/) (?:
            {MONTH} / (?: 1[3-9] | 2\d | 3[01] )
          | {PADDED_DAY} / 0[1-9]
          | 0[1-9] / {PADDED_DAY}
        )
    ) {DIGITS_END} (?![/:]\d)
"""
CJK_DATE = rf"""
    (?<![\d.]) (?:
        (?: {YEAR} [ ]? [年년] [ ]? )? {MONTH} [ ]? [月월] [ ]? {DAY} [ ]? [日号일]
      | {YEAR} [ ]? [年년] [ ]? {MONTH} [ ]? [月월]
    )
"""

DATE_RULES = [
    Rule("DATE", WORDED_DATE),
    Rule("DATE", DATE_IN_ANY_LANGUAGE),
    Rule("DATE", ISO_DATE),
    Rule("DATE", COMPACT_DATE),
    Rule("DATE", SEPARATED_DATE),
    Rule("DATE", YEARLESS_DATE),
    Rule("DATE", CJK_DATE),
    Rule("TIME", TIME),
    Rule("TIME", TIME_IN_ANY_LANGUAGE),
    Rule("TIME", FRENCH_HOUR, cue=rf"{START} vers [ ]"),
    Rule("TIME", rf"{HOUR} \.{SIXTY} {DIGITS_END}", cue=rf"{AFTER_SPACE} {CLOCK_WORD} [ ]"),
]

# NUMBER, PERCENT and MONEY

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
    # Turkish puts it first. But %245 is $5, escaped, and %1$s is a format.
  | (?: (?<![^ \t(]) % (?!2\d\d) | {START} {listed("percent_first")} [ ] )
    \d{{1,3}} (?: [.,]\d\d? )? {AMOUNT_END} (?![%$])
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
    Rule(None, r"% \d\d? \$ [-+.,\d]{0,4} [a-z@]"),
    Rule(None, rf"\d{{1,3}} (?: \.\d+ ){{2,3}} {AMOUNT_END}", cue=cue("version kernel")),
    Rule("NUMBER", NUMBER),
    Rule("NUMBER", LISTED_NUMBER),
    Rule("NUMBER", rf"(?: {AMOUNT_START} {LONG_DOTTED} | (?<=_) {DOTTED_GROUPS} ) {DIGITS_END}"),
    # 180ml holds no number, so 1,800ml must not hold a 1.
    Rule(None, rf"{AMOUNT_START} \d{{1,3}} (?: ,\d{{1,3}} )+ [{LATIN}]"),
    Rule(None, GERMAN_ORDINAL, cue=rf"{START} {ARTICLE} [ ]"),
]
