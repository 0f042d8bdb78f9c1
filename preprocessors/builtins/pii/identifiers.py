"""Patterns for ID and MAC, and what `pii` adds to PHONE, CREDIT_CARD and IBAN."""

from preprocessors.builtins.rules.patterns import KEY_FINGERPRINT, UUID, accounts, dates, web
from preprocessors.builtins.rules.patterns.common import (
    DIGITS_END,
    DIGITS_START,
    END,
    SPACED,
    START,
    UNSPACED,
    Cue,
    Rule,
    any_of,
)
from preprocessors.helpers.alphabet import CURRENCY, LETTER, OTHER

UPPER = r"(?-i:[A-Z])"
PUNCTUATION = rf"""(?: [ "']{{0,2}} [:=] \s* ["'\#]? | [ .:=\#|"'\\_(){OTHER}-]{{1,4}} )"""
FILLER = rf"(?: [ _] (?! {UPPER}{{1,3}} [ -] ) [{SPACED}]{{1,10}} | (?-i: Id | No | Number ) )"


def cue(words: str) -> str:
    """Return a pattern for one of these words, perhaps one more word, and punctuation.

    A word that ends in * may have any ending. A word in capitals must be in capitals.
    """
    words = " ".join(f"(?-i:{word})" if word.isupper() else word for word in words.split())
    return rf"""(?<![\d{SPACED}]) {any_of(words).replace("*", f"[{SPACED}]{{0,5}}")} (?:
        {FILLER} (?!-) {PUNCTUATION} | {PUNCTUATION} | [{UNSPACED}]{{0,3}} (?<=[{UNSPACED}]) [: ]*
    )"""


PHONE_WORDS = """
    phone* telephone* tel telf tlf tfno téléphone tél teléfon* mobile mobil móvil celular handy fax
    whatsapp тел телефон* τηλ* هاتف טלפון फोन 电话 電話 手机 전화
"""
ID_WORDS = """
    id ids identity identifier passport* licence* license* ssn SIN nino nhs mrn npi DEA EIN TIN
    itin tfn abn VAT tax_id insurance policy_no member_id medicare medicaid patient account acct
    iban routing sort_code serial imei plate registration VIN aadhaar PAN nric cnic ausweis*
    personalausweis reisepass* führerschein* kennzeichen steuernummer konto* passeport permis
    immatriculation NIR siret dni NIE nif cif nhc NASS nss curp RUT cuit cédula pasaporte
    matrícula expediente cpf cnpj RG cnh passaporte passaporto fiscale patente targa bsn
    paspoort* kenteken pesel NIP regon paszport* dowod* jazdy rej rejestracyjny personnummer CPR
    hetu cnp oib jmbg kimlik tckn plaka pasaport NIK npwp cccd паспорт* инн снилс полис* іпн
    госномер αφμ αμκα ταυτότητ* διαβατήρι* هوية الهوية جواز ملی זהות דרכון आधार पासपोर्ट 身份证 护照
    customer employee 车牌 账号 旅券 免許 口座 여권 주민 บัตร
"""
NUMBER_WORDS = """
    number no nr num numer* número nummer numara* nomor číslo szám* số номер* αριθμ* رقم شماره מספר
    संख्या नंबर 号 번호 เลข
"""
# What a log counts or measures.
MEASURE = any_of("""
    size length count total bytes packets blocks? sectors? offset inode time timestamp ts date
    created updated expires exp iat epoch duration elapsed ms amount price sum balance limit max
    pid port line version build seq memory free used population views isbn iso bug
""")
UNIT = any_of("""
    usd eur gbp chf pln rub inr euros? dollars? zł руб 元 円 원 bytes? bits? [kmg]i?b [kmg]?hz
    [mn]s seconds km kg sectors blocks files rows
""")

YEAR = dates.CENTURY_YEAR
DATE = rf"""(?:
    {YEAR} [./-] \d\d? [./-] \d\d? (?: [t_-] \d\d (?: [._-]? \d\d ){{0,2}} (?: \.\d+ )? z? )?
  | {dates.DAY} [./-] {dates.DAY} [./-] {YEAR} | {YEAR} [/-] {YEAR}
)"""
DATES = rf"{DIGITS_START} {DATE} (?: [/-] {DATE} )? {END}"
STAMP = rf"{YEAR} {dates.PADDED_MONTH} [0-3]\d (?: [t_-]? [0-2]\d [0-5]\d [0-5]\d z? )? (?!-\d)"
FIGURE = r"(?: \d{1,3} (?: [ .]\d{3} )+ | \d+ )"
AMOUNT = rf"""
    {FIGURE} (?: ,\d\d (?!,) | [ ]? (?: [%{CURRENCY}] | {UNIT} ) )
  | (?: \d+ \.\d+ | \d+ 0000 | \d{{1,3}} (?: [ .]\d{{3}} )* [ .]000 ) (?![./-]\d)
"""
LOOK_ALIKES: list[Rule | Cue] = [
    Rule(None, UUID),
    Rule(None, KEY_FINGERPRINT),
    Rule(None, DATES),
    Rule(None, rf"{DIGITS_START} (?: {STAMP} | {AMOUNT} | {YEAR} (?: [ ]{YEAR} )+ ) {END}"),
    Cue(
        rf"{START} (?: {MEASURE} | (?<=_) at ) {PUNCTUATION}",
        [Rule(None, r"\d+ (?: -[\dx]+ ){3,4} | \d+ x?")],
    ),
    Cue(rf"[${CURRENCY}] [ ]?", [Rule(None, rf"{FIGURE} (?!\d)")]),
    Cue(r'(?<=\d) "[ ]', [Rule(None, r"\d{3} [ ] \d+")]),  # an access log's status and size
]

# AB 12 34 56 C, 12.345.678-K, WVW0 0000 04RZ PEJE V
CUED_ID = rf"""
    (?: {UPPER}{{1,4}} [ -] (?: {UPPER}{{1,2}} [ -] )? | [a-z]{{1,3}}-
      | [{LETTER}{UNSPACED}]{{1,2}}
    )? [a-z]{{0,6}} \d
    (?: [a-z\d{LETTER}] | [./_] \d | - [a-z\d]
      | [ ] (?-i: [A-Z]{{0,3}} \d [A-Z\d]* | [A-Z]{{1,4}} ) {END} (?![:,]\d)
    )* {END}
"""
# After a cue, these are still no identifier: a date, an amount, mp3s, anything short.
NO_ID = rf"""(?:
    {DATES} | \d{{1,3}} (?: [ .]\d{{3}} | \.\d\d? | 000 ) | \d+ [ ]? {UNIT} | {YEAR} [/-] \d\d
  | (?-i: [a-z]+ \d\d? [a-z]+ ) | [\w.]{{1,4}}
) {END}"""
ID_VALUES = [Rule(None, NO_ID), Rule("ID", f"{UUID} | {CUED_ID}")]
# Any word with a colon, or an abbreviation in capitals, is taken for the name of a number.
NUMBER_CUE = rf"""
    {cue(NUMBER_WORDS)} | {START} {UPPER}{{3,6}} [ ] (?=\d)
  | (?<=[{SPACED}{UNSPACED}.]) : [ ]* (?=\d) | {START} n [{LETTER}{OTHER}] [ .]*
"""
CUED_NUMBER = rf"(?! \d{{1,4}}/ ) \d (?: [/-]? \d ){{5,}} {DIGITS_END} (?!,\d)"

MAC = rf"""{START} (?:
    [0-9a-f]{{2}} (?: (?: :[0-9a-f]{{2}} ){{5}} | (?: -[0-9a-f]{{2}} ){{5}} )
  | [0-9a-f]{{4}} (?: \.[0-9a-f]{{4}} ){{2}}
) {DIGITS_END}"""
MISTYPED_IBAN = rf"""{START} (?-i:
    {any_of(" ".join(accounts.IBAN_COUNTRIES_BY_LENGTH.values()))} \d\d (?:
        [A-Z\d]{{4}} \d [A-Z\d]{{6,}}
      | [ -] [A-Z\d]{{4}} (?: [ -] \d [A-Z\d]{{3}} ){{2,}} (?: [ -] \d [A-Z\d]{{0,2}} )?
    )
) {END}"""
MISTYPED_CARD = rf"{DIGITS_START} [3-6]\d{{3}} (?: [ -]\d{{4}} ){{3}} {DIGITS_END} (?!-\d)"
PHONES = (
    accounts.INTERNATIONAL,
    accounts.NORTH_AMERICAN,
    accounts.AREA_IN_BRACKETS,
    accounts.TRUNK_PREFIX,
)

NOT_A_VERSION = rf"(?! \d{{1,3}} \.\d [.-]\d | \d \.\d\d [.-]\d | {web.IPV4} )"
# 078-05-1120, 12.345.678/0001-95, 12.345.678-K, but no path that starts with a date
PUNCTUATED = rf"""
    (?<!\d[,:/-]) {NOT_A_VERSION} (?! \d{{1,4}} / \d\d / )
    \d (?: [./-]? \d ){{8,}} (?: -? {UPPER} )?
  | (?: \d\d? \.\d{{3}} \.\d{{3}} | \d{{7,}} ) - (?: \d | {UPPER} ) | \d{{8,}}
"""
# 943 476 5919, 1 85 07 75 123 456 78, but not a row of small numbers
SPACED_DIGITS = r"""
    (?<!\d[,:/-]) (?! \d{9} | (?: \d\d [ ] ){4} | (?: \d [ ] ){3} )
    \d (?: [ ]?\d ){8,} (?: -\d\d? )? (?![,:/-]\d)
"""
# Number plates, and other codes with spaces or with few digits.
PLATE = r"""(?-i:
    (?! ID | N[OR] | IN | OF | TO ) [A-Z]{2} \d? [ ] \d{5,} (?: [A-Z] | [ ][B-D] )?
  | [A-Z]{2} (?: [ ]\d\d ){3} [ ][A-D] | [A-Z]{2} \d{2,4} (?: [ ]\d{2,4} ){2,}
  | [A-Z]{2} [ -]? \d\d? [ -]? [A-Z]{1,3} [ -]? \d{4} | [A-Z]{2} \d\d [ ]? [A-Z]{3}
  | [A-Z]{2,3} [ -]? \d{3} [ -]? (?![GMT]B) [A-Z]{2} | [A-Z]{1,3} - \d{2,4} - [A-Z]{1,3}
  | [A-Z]{1,3} - [A-Z]{1,2} [ -] \d{3,4} [EH]?
  | \d\d (?: - [A-Z]{1,3} - | [ ] (?! [AP]M | TO | OF | IN | X ) [A-Z]{1,3} [ ] )
    (?! 19 | 20 ) \d{3,5}
)"""
# AB123456, RSSMRA85T10A562S, INC-0012345, ABCDE1234F
CAPITALS_AND_DIGITS = r"""(?-i:
    (?: [A-Z]{1,5} - )? (?: [A-Z]{0,6} \d ){5} (?: -? [A-Z\d] )*
  | [A-Z]{5} \d{4} [A-Z] | \d{4} [B-DF-HJ-NP-TV-Z]{3}
)"""
# In small letters it takes more, as they are also names of files and products.
LETTERS_AND_DIGITS = r"""
    (?: [a-z]{1,5} \d{6} | \d{7,} [a-z] | [a-z]{1,2} (?: \d{3} [a-z] \d{3} | \d{5} [a-z] ) )
    [a-z\d]*
"""
WALLET = r"""
    0x [0-9a-f]{40} | (?: bc | ltc ) 1 [a-z\d]{25,}
  | (?-i: [13] (?! [^A-Z]{20} | [^a-z]{20} ) [a-zA-Z\d]{25,34} )
"""
# A plain number, a hash, an address in memory, a screen's size, a vulnerability
NO_CODE = r"""
    0x [0-9a-f]{1,16} | \d{3,4} x \d{3,4} | cve-\d+-\d+
  | (?-i: \d* [a-f]+ \d+ [a-f] [0-9a-f]* ) | \d+
"""


def by_form(*patterns: str) -> list[Rule]:
    return [Rule("ID", rf"{DIGITS_START} (?: {pattern} ) {DIGITS_END}") for pattern in patterns]


CUED: list[Rule | Cue] = [
    Rule("MAC", MAC),
    Rule("IBAN", accounts.IBAN, checksum="mod 97"),
    Rule("IBAN", MISTYPED_IBAN),
    Rule("CREDIT_CARD", accounts.ISSUED_CARD, checksum="Luhn"),
    Rule("CREDIT_CARD", MISTYPED_CARD),
    Cue(accounts.CARD_CUE, [Rule("CREDIT_CARD", accounts.ANY_CARD), *ID_VALUES]),
    Cue(
        rf"{accounts.PHONE_CUE} | {cue(PHONE_WORDS)}",
        [Rule(None, DATES), Rule("PHONE", accounts.ANY_PHONE)],
    ),
    # A request_id is a program's, and identifies nobody.
    Cue(rf"(?: (?<!_) | (?!id) ) {cue(ID_WORDS)}", ID_VALUES),
]
BY_FORM: list[Rule | Cue] = [
    *LOOK_ALIKES,
    *(Rule("PHONE", pattern) for pattern in PHONES),
    Cue(NUMBER_CUE, [Rule("ID", CUED_NUMBER)]),
    *by_form(PUNCTUATED, SPACED_DIGITS, PLATE),
]
CODES = [Rule(None, NO_CODE), *by_form(CAPITALS_AND_DIGITS, LETTERS_AND_DIGITS, WALLET)]
