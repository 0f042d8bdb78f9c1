"""Patterns for SECRET and USER."""

from preprocessors.builtins.rules.patterns.common import (
    END,
    SPACED,
    START,
    UNSPACED,
    Cue,
    Rule,
    any_of,
)
from preprocessors.builtins.rules.patterns.web import MAILBOX

QUOTE = r"""(?: \\{0,3} ["'`] )"""  # JSON inside JSON has backslashes
ASSIGNED = rf"(?: {QUOTE}? \]? [ \t]{{0,16}} (?: => | := | [:=] ) [ \t]* {QUOTE}? )"
NAME_START = r"(?-i: (?<![a-z]) | (?![a-z]) )"  # also inside DB_PASSWORD and dbPassword

TOKEN_PREFIX = r"""(?-i:
    gh[pousr]_ | github_pat_ | gl (?: pat | dt | rt | ptt | cbt | oas ) - | npm_ | pypi- | dckr_pat_
  | [sr]k_ (?: live | test ) _ | whsec_ | sq0 (?: atp | csp ) - | shp (?: at | ca | pa | ss ) _
  | sk- (?: proj | ant | or | svcacct | admin ) - | hf_ | gsk_ | xox[a-z]- | xapp- | SG\. | ATATT
  | AIza | GOCSPX- | ya29\. | hv[sbr]\. | do[opr]_v1_ | tskey- | glsa_ | AGE-SECRET-KEY- | eyJ
)"""
TOKEN = rf"""{START} (?:
    (?! (?: npm | hf | pypi ) [_-] [a-z]{{1,12}} [_-] )    # not npm_config_user_agent
    {TOKEN_PREFIX} [\w-]{{20,}} (?: \.[\w+/-]+ )* =* | eyJ [\w-]+ (?: \.[\w-]{{10,}} ){{2}}
  | (?: sk- | key- | dapi ) [a-z0-9]{{32,}}                # OpenAI, Mailgun, Databricks
  | (?-i: A[KS]IA [A-Z0-9]{{16}} ) {END}                   # AWS
  | \$ (?: [156y] | 2[abxy] | apr1 | argon2i?d? ) \$ [\w./$=,+]{{22,}} (?<!,)    # a password's hash
)"""
TELEGRAM_TOKEN = r"(?<=\d:) (?-i:AA) [\w-]{33,}"

# A key in Base64 has both cases and a digit, unlike a hash, a word or most paths.
BASE64 = r"[a-zA-Z0-9+/]"
MIXED_CASE = r"(?-i: (?! [^A-Z]{20} | [^a-z]{20} | /[a-zA-Z][a-z]{2,4}/ ) )"
BASE64_KEY = rf"(?<![\w+/.:\#-]) {MIXED_CASE} {BASE64}{{40,}} =* (?![\w+/-]) (?!\.\w)"
LAST_KEY_LINE = rf"""
    (?<!.) (?: {MIXED_CASE} {BASE64}{{20,}} | {BASE64}{{2,}} == | {BASE64}{{3,}} = ) (?![^\r])
"""
BASE64_KEYS = [Rule("SECRET", BASE64_KEY), Rule("SECRET", LAST_KEY_LINE)]
KEY_HEADER = r"(?-i: PRIVATE[ ]KEY (?: [ ]BLOCK )? ) ----- \s*"
KEY_BODY = rf"{BASE64}{{16}} (?: \s* [a-z0-9+/=] )*"

PASSWORD_WORD = any_of("""
    password passwd passphrase passcode passwort kennwort wachtwoord mot_de_passe contraseña senha
    hasło haslo heslo lösenord salasana şifre parola пароль 密码 パスワード 비밀번호
""")
KEY_KIND = any_of("api access account app auth client encryption license master private secret")
# DB_PASSWORD=, apiKey:, smtp_pass=, ;pwd=, key="Password" value=, --password, <password>
PASSWORD_ASSIGNED = rf"""(?:
    {NAME_START} (?<!no) (?: {PASSWORD_WORD} | {KEY_KIND} [_-]? key ) | (?<=ss) word
  | (?<=\w[_.]) (?: pass | pwd | pw | secret | token )
  | (?<=[;?&"]) (?: pass | pwd | secret ) | {START} (?-i: SECRET | TOKEN | [Pp]wd )
) (?: "[ ]value )? {ASSIGNED}
  | (?<=--) password [ ] {QUOTE}? (?!-) | (?<=<) password > (?! [ ,] )
"""
# & and ; are part of a password, unless another setting follows them.
UNQUOTED = r"""
    [^\s&;"'`=] (?: (?!</) [^\s&;"] )* (?: [&;] [^\s&;"=]* (?![^\s&;"]) )* (?<![,;'`\\])
"""
PASSWORD = rf"""
    (?<=\\") [^"]* [^"\\] | (?<=") (?: [^"\\] | \\. )+ | (?<=') [^']+ | (?<=`) [^`]+ | {UNQUOTED}
"""
NO_PASSWORD = rf"""
    {any_of("null none nil undefined true false yes no required string str")} [)}}]? (?![a-z])
  | < [\w ]+ > | \[ [a-z]+ \] | \$ (?-i: [A-Z_]+ ) | \$? \{{ [^}}]* \}}+ | \$\( \S+
  | (?: os | self | process ) \. \S+ | [a-z_.]+ \(\) | [!-/:-@\[{{|]+
"""
# After a mere word, it takes a digit to tell a secret from the next word.
PASSWORD_IN_PROSE = rf"""
    {START} password [ ]for (?: [ ]the | [ ]my )? [ ][a-z]+ [ ]is[ ] {QUOTE}?
  | {START} {PASSWORD_WORD} (?: [ ] {any_of("is was to ist es est")} :? )? [ ] {QUOTE}?
  | {START} (?: pass | pw | secret ) : [ ] {QUOTE}?
"""
WITH_DIGIT = r"""[^\s\d"']{0,16} \d [^\s"']* (?<![.,])"""

TOKEN_NAME = any_of("""
    token csrftoken secret key pwd auth credential sig signature j?session(?:id)? (?:php)?sessid sid
""")
PIN_NAME = any_of("pin cv[vc] otp verification_code security_code")
TOKEN_CUE = rf"""
    (?: {START} {TOKEN_NAME} | (?-i: (?<=[a-z]) (?: Secret | Token ) ) ) {ASSIGNED}
  | {START} (?: bearer | token | api[ ]key ) [ ] (?: is[ ] )?
  | (?<=m/) services/ (?-i: (?=T[A-Z\d]) ) | (?<=i/) webhooks/    # Slack's and Discord's
"""
ANY_TOKEN = r"""
    (?-i: (?! [a-zA-Z/][a-z_./-]{11} | [A-Z_]{12} ) )
    (?: [\w+/.~-]{23,} | (?!\D{12}) [\w+/.~-]{11,} ) [\w+/~-] =*
"""
URL_LOGIN = r"""[^\s/:"<>]* : (?! \d{1,5}/ | \$\{ ) [^\s"<>]+ (?=@)"""
LOGIN_NAME = r"[a-z] [\w.-]* (?=@)"


def secret_after(cue: str, value: str, unless: str = "") -> Cue:
    return Cue(cue, [*([Rule(None, unless)] if unless else []), Rule("SECRET", value)])


SECRETS: list[Rule | Cue] = [
    Rule("SECRET", TOKEN),
    Rule("SECRET", TELEGRAM_TOKEN),
    Cue("://", [Rule("SECRET", URL_LOGIN), Rule("USER", LOGIN_NAME)]),
    secret_after(KEY_HEADER, KEY_BODY),
    secret_after(PASSWORD_ASSIGNED, PASSWORD, unless=NO_PASSWORD),
    secret_after(PASSWORD_IN_PROSE, WITH_DIGIT, unless=r"\S{1,5} (?<![.,])"),
    secret_after(TOKEN_CUE, ANY_TOKEN),
    secret_after(rf"{START} authorization {ASSIGNED} (?: basic | bearer ) [ ]", r"[\w+/.~=-]{8,}"),
    secret_after(rf"(?<=[ ]-) (?: u | -user ) [ ] {QUOTE}?", r"""[a-z][\w.@-]{0,30} : [^\s"']+"""),
    secret_after(rf"{START} {PIN_NAME} (?: {ASSIGNED} | [ ]is[ ] )", rf"\d+ {END}"),
]

NAME_LETTER = rf"[\d_{SPACED}{UNSPACED}]"
# ana.lee, CORP\ana, but not the next key of "user= host=a"
USER_NAME = rf"""
    {NAME_LETTER}+ (?: (?: [.@-] | \\{{1,2}} ) {NAME_LETTER}+ )* (?! {NAME_LETTER} | = )
"""
NO_USER = Rule(None, any_of(r"null none true false unknown user username public shared \d{1,4}"))
USER_WORD = any_of("""
    login logname account_name benutzer benutzername utilisateur usuario usuário utente użytkownik
    gebruikersnaam логин пользователь 用户名
""")
BEFORE_USER = any_of("""
    invalid illegal authenticating disconnected_from opened_for closed_for failed_for
""")
USER_CUE = rf"""
    (?: {NAME_START} r?user (?: [ _-]? (?: name | id ) )? | {START} (?: uid | {USER_WORD} ) )
    {ASSIGNED}
  | {START} (?:
        (?: accepted | failed | \[sudo\] ) [ ] (?: password | publickey | keyboard-interactive/pam )
        [ ]for[ ] (?: invalid[ ]user[ ] )?
      | {BEFORE_USER} [ ]user[ ] {QUOTE}?
      | user (?: name )? [ ] {QUOTE} | (?: (?<=--) username | my[ ]username[ ]is ) [ ]
      | session [ ]\d+ [ ]of[ ]user[ ] | e?uid=\d+\( | sudo: [ ]{{2,}}
    )
"""
HOME = r"""
    (?<=/) (?<![mg]/) home/    # not example.com/home/page
  | (?<=[/\\]) (?: (?-i:Users) | (?<=\\) users ) (?: / | \\+ | (?=\t) )
"""
# The \t of C:\Users\tom is read as an escape, so a folder may start with a tab.
FOLDER = rf"""
    \t? {NAME_LETTER}+ (?: [.-] {NAME_LETTER}+ )* (?: (?: [ ] {NAME_LETTER}+ ){{1,2}} (?=\\) )?
"""

USERS: list[Rule | Cue] = [
    Cue(USER_CUE, [NO_USER, Rule("USER", USER_NAME)]),
    Cue(HOME, [NO_USER, Rule("USER", FOLDER)]),
    Cue(rf"{START} ssh [ ]", [Rule("USER", LOGIN_NAME)]),
    Cue(r"(?<=\.\d | \d\d) [ ]-[ ]", [Rule("USER", r"[a-z] [\w.-]* (?=[ ]\[)")]),  # an access log
    Rule("USER", rf"{MAILBOX} @ [a-z] [\w-]* (?: (?=:[~/]) | (?=[ ]~) )"),  # a shell's prompt
]
