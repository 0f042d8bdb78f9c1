"""The cue words of `pii`, and the headings that are made of them.

In a list, an underscore is a space, and a word that ends in * may have any ending.
"""

from preprocessors.contract import Heading

PASSWORD_WORDS = """
    password passwd passphrase passcode passwort kennwort wachtwoord mot_de_passe contraseña senha
    hasło haslo heslo lösenord salasana şifre parola пароль 密码 パスワード 비밀번호
"""
KEY_KINDS = "api access account app auth client encryption license master private secret signing"
PIN_WORDS = "pin cvv cvc otp verification_code security_code"
PHONE_WORDS = """
    phone* telephone* tel telf tlf tfno téléphone tél teléfon* mobile mobil móvil celular handy fax
    whatsapp тел телефон* τηλ* هاتف טלפון फोन 电话 電話 手机 전화
"""
DOCUMENT_WORDS = """
    passport* ssn SIN nino nhs mrn npi DEA EIN TIN itin tfn abn tax_id policy_no member_id medicare
    medicaid iban sort_code imei plate VIN aadhaar PAN nric cnic ausweis* personalausweis reisepass*
    führerschein* kennzeichen steuernummer konto* passeport permis immatriculation NIR siret dni NIE
    nif cif nhc NASS nss curp RUT cuit cédula pasaporte matrícula expediente cpf cnpj RG cnh
    passaporte passaporto fiscale patente targa bsn paspoort* kenteken pesel NIP regon paszport*
    dowod* jazdy rej rejestracyjny personnummer CPR hetu cnp oib jmbg kimlik tckn plaka pasaport NIK
    npwp cccd паспорт* инн снилс полис* іпн госномер αφμ αμκα ταυτότητ* διαβατήρι* هوية الهوية جواز
    ملی זהות דרכון आधार पासपोर्ट 身份证 护照 车牌 账号 旅券 免許 口座 여권 주민 บัตร
"""
"""Each names an identifier by itself. One in capitals must be so in running text."""
HOLDER_WORDS = (
    "identity licence* license* VAT insurance patient account acct routing customer employee"
)
"""In a heading, these name an identifier only with a word such as "number" after them."""
USER_WORDS = """
    login logname account_name benutzer benutzername utilisateur usuario usuário utente użytkownik
    gebruikersnaam логин пользователь 用户名
"""
ADDRESS_WORDS = (
    "address street adresse anschrift adres dirección domicilio indirizzo endereço адрес"
)
POSTCODE_WORDS = """
    zip zip_code zipcode post_code postcode postal_code postalcode plz postleitzahl code_postal
    código_postal cep kod_pocztowy pin_code pincode индекс 邮编
"""
BIRTH_WORDS = """
    born dob d[.]o[.]b birth birthdate birthday geboren geburtsdatum geburtstag geb né née naissance
    nacido nacida nacimiento nato nata nascita nascido nascida nascimento geboortedatum narozen*
    ur[.] urodz* född födelsedatum doğum lahir sinh родил* рожден* народ* الميلاد מולדת לידה जन्म
    जन्मतिथि 生年月日 誕生日 出生 生日 생년월일 생일
"""

_GAP = r"[\W_]*"
_WORD_START = r"(?:(?<![^\W_])|(?-i:(?<=[a-z])(?=[A-Z]))|(?![\x00-\u0fff]))"
_ENDINGS = """
    s number no nr num nummer numero número номер code hash value plain old new confirm confirmation
    base prod production dev test staging home work primary line \\d+ 号 号码 番号
"""


def _any(words: str) -> str:
    return f"(?:{'|'.join(words.split()).replace('_', _GAP).replace('*|', '[^ _]{0,5}|')})"


def _heading(label: str, name: str, value: str, next_line: str = "") -> Heading:
    name = f"(?i:{_WORD_START}(?:{name})(?:{_GAP}{_any(_ENDINGS)}){{0,2}})"
    return Heading(label, name, value, next_line or value)


_NOTHING = "null none nil nan n/?a true false yes no unknown pass break continue return raise"
_SOMETHING = rf"(?!(?i:{_any(_NOTHING)}|<\w+>|\$?\{{.*\}})$)(?=.*\w)"
_ONE_WORD = rf"{_SOMETHING}[^\s(]{{3,}}(?<![,:;])"
_CODE = r"(?=\D*\d)(?!-?\d\.\d+$)[\w ()+#./-]{3,40}"
_PHONE = r"(?=(?:\D*\d){5})(?!(?:[\W\d]*[^\W\d]){16}).+"
"""Five digits or more, and few letters."""
_TOKEN_WORDS = """
    key auth authorization credential sig signature csrftoken j?session j?session_id sessid sid
"""
_RANDOM = r"(?=.*\d[a-zA-Z]+\d|.*[a-z]\d+[A-Z])[\w+/=~-]{12,}"
_NEVER = "(?!)"
_NUMBERED = (
    _any(f"{HOLDER_WORDS} member national tax social_security") + _GAP + _any("id no number")
)

HEADINGS = (
    _heading(
        "SECRET",
        f"{_any(f'{PASSWORD_WORDS} pwd secret')}|{_any(KEY_KINDS)}{_GAP}(?:key|token)",
        f"{_SOMETHING}.+",
        _ONE_WORD,
    ),
    _heading("SECRET", "pass", f"{_SOMETHING}.{{4,}}", _NEVER),  # It is a statement of Python.
    _heading("SECRET", "token", r"(?=\D*\d)[\w+/.=~-]{12,}"),
    _heading("SECRET", _any(_TOKEN_WORDS), _RANDOM),
    _heading("SECRET", "authorization", r"\w+ [\w+/.=~-]{8,}(?<![a-z]{6})"),
    _heading("SECRET", _any(PIN_WORDS), r"\d{3,8}"),
    _heading("PHONE", _any(f"{PHONE_WORDS} telefon* cell msisdn"), _PHONE),
    _heading("CREDIT_CARD", _any("card cc"), r"[\d -]{12,23}"),
    _heading("IBAN", "iban", _CODE),
    _heading("ID", f"{_any(f'{DOCUMENT_WORDS} drivers?_licen[cs]e')}|{_NUMBERED}", _CODE),
    _heading(
        "USER", _any(f"{USER_WORDS} uid user_name user_id screen_name"), rf"{_SOMETHING}[\w.\\-]+"
    ),
    _heading("USER", "user", rf"{_SOMETHING}[a-z][\w.\\-]+\w"),  # A chat has a message under it.
    _heading("ADDRESS", _any(ADDRESS_WORDS), r"(?=\D*\d)(?=.*[^\W\d]{3})[^@:=_(]* [^@:=_]*"),
    _heading("ADDRESS", _any(POSTCODE_WORDS), r"(?=\D*\d)[A-Z\d -]{3,10}"),
    _heading("DATE", _any(f"{BIRTH_WORDS} birth_date"), r"(?=.*\d\d)[\w ,./:+-]{4,32}(?<![a-z])"),
)

_PEOPLE = """
    first last middle given family sur fore maiden nick full legal customer client contact patient
    employee student author sender recipient person holder owner
"""
_NAME_WORDS = """
    vorname nachname prénom nom_de_famille apellidos? cognome voornaam achternaam imię nazwisko
    förnamn efternamn фамилия отчество фио
"""
NAME_HEADING = _heading(
    "PER",
    f"{_any(_PEOPLE)}{_GAP}name|{_any(_NAME_WORDS)}",
    rf"{_SOMETHING}[^\d/:]{{1,80}}",
    r"(?![a-z])[^\W\d_]+(?:[ '-][^\W\d_]+){0,2}",
)
