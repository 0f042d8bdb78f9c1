"""What `pii` finds. In a case, «LABEL:text» marks an entity, and the rest must stay."""

import base64
import json
import random
import re
import string

import pytest

from preprocessors.builtins.pii import Pii

MARK = re.compile("«[A-Z_]+:(.*?)»")


def marked(line, **options):
    for span in reversed(Pii(**options).extract(line)):
        line = f"{line[: span.start]}«{span.label}:{line[span.start : span.end]}»{line[span.end :]}"
    return line


def check(case):
    assert marked(MARK.sub(r"\1", case)) == case


def cases(text):
    return pytest.mark.parametrize("case", [line.strip() for line in text.strip().split("\n")])


@cases(r"""
    Mail «EMAIL:ana@example.org» or call «PHONE:+44 20 7946 0958» from «IP:192.0.2.1»/24.
    https://example.org/a?to=«EMAIL:ana%40example.org»&ssn=«ID:078-05-1120»&ip=«IP:2001:db8::1»
    {"text": "Hi,\n«EMAIL:kim@example.org»\nMRN:\t«ID:48213»"}
    Tfno. «PHONE:956 013 059», телефон: «PHONE:5550142», 电话«PHONE:13800138000»
    «CREDIT_CARD:4111 1111 1111 1111», mistyped «CREDIT_CARD:4111 1111 1111 1112»
    card «CREDIT_CARD:4111111111111112» or «ID:4111111111111112»
    «IBAN:DE89 3704 0044 0532 0130 00» BIC, mistyped «IBAN:DE88 3704 0044 0532 0130 00»
    «IBAN:GB82WEST12345698765432» and «IBAN:GB82WEST1234569876543»
    «MAC:00:00:5e:00:53:01», «MAC:AA-BB-CC-DD-EE-FF» and «MAC:0000.5e00.5301»
""")
def test_contacts_and_accounts(case):
    check(case)


@cases(r"""
    «ID:078-05-1120» and «ID:123.456.789-09» and «ID:12.345.678/0001-95» and «ID:12.345.678-K»
    «ID:756.1234.5678.97» or «ID:1 85 07 75 123 456 78» or «ID:19850422-1234»
    «ID:11010519491231002X» and «ID:55555555-K» and «ID:12345678z»
    «ID:QQ 12 34 56 C» or «ID:RSSMRA85T10A562S» or «ID:ABCDE1234F» or «ID:x1234567l»
    seen in «ID:AB12 CDE», «ID:AB-123-CD», «ID:B-MW 1234» and «ID:MH 12 AB 1234»
    My passport number is «ID:C01X00T47», licence plate «ID:7ABC123».
    {"patient_id": "«ID:P-4471»", "accountNumber": "«ID:55012»"}
    patient id «ID:7c1e02aa-91bd-4f30-8212-5550142abcde»
    Episodio: «ID:354364». Cédula «ID:12.345.678», n° «ID:482113»
    ПАСПОРТ «ID:45 08 1234», госномер «ID:А123ВС77», Αριθμός ταυτότητας «ID:48213»
    رقم الهوية «ID:٤٨٢١٣», תעודת זהות «ID:48213», आधार «ID:48213»
    护照号码是«ID:E48213»。여권번호는 «ID:M4821»입니다
    \u043f\u0430\u0441\u043f\u043e\u0440\u0442 «ID:48213»
    pay «ID:0x52908400098527886E0F7030069857D2E4169EE7» or «ID:1BoatSLRHtKNngkdXEeobR76b53LETtpyT»
""")
def test_identifiers(case):
    check(case)


@cases(r"""
    sshd[412]: Failed password for invalid user «USER:admin» from «IP:192.0.2.1» port 50122 ssh2
    Accepted publickey for «USER:ana»
    session closed for user «USER:ana.lee»
    failure; logname= uid=0 euid=0 tty=ssh ruser= rhost=«IP:192.0.2.1»  user=«USER:ana»
    «IP:192.0.2.1» - «USER:ana» [10/Oct/2031:13:55:36 +0000] "GET / HTTP/1.1" 200 2326112
    {"username": "«USER:jürgen»", "dbUser": "«USER:app_rw»"} User Id=«USER:CORP\ana»;
    HOME=/home/«USER:ana» and /Users/«USER:ana.lee»/Desktop and file:///home/«USER:kim»/a
    C:\Users\«USER:Ana Lee»\Desktop and C:\\Users\\«USER:kim»\\a and C:\Users\«USER:tom»\a
    «USER:ana@laptop»:~$ ssh «USER:kim»@db
""")
def test_user_names(case):
    check(case)


@cases("""
    at «ADDRESS:221B Baker Street», London «ADDRESS:NW1 6XE»
    «ADDRESS:350 W 5th Ave., Suite 12», Springfield, «ADDRESS:IL 62704»
    in der «ADDRESS:Hauptstraße 5, 10115 Berlin» oder «ADDRESS:Berliner Str. 12a»
    au «ADDRESS:12 rue de la Paix, 75002 Paris»
    «ADDRESS:Calle de Alcalá, 42», «ADDRESS:ul. Długa 5/7, 00-238 Warszawa»
    «ADDRESS:ул. Ленина, д. 5»
    Hospital General, «ADDRESS:28046 Madrid», «ADDRESS:PO Box 27», zip code «ADDRESS:29030»
    Address: «ADDRESS:86 Mary Cliff», Domicilio: «ADDRESS:Fernando San Martín 563»
    «ADDRESS:南京路100号» 港区«ADDRESS:1丁目2-3»
""")
def test_addresses(case):
    check(case)


@cases(r"""
    On 14 March 2031, 2031-03-14, 14.03.2031, 3/14/31, 20310314 or 2031-03-14T06:05:00.123456Z.
    Date: 14/03/2031 from 1990-1995, in 2001 2002 2003, 2031-03-14 06:05:00,123 INFO
    $1,250,000.50 or € 125000000 or 1 250 000 000 or 123 456 789 EUR or 1.234.567,89 €
    3.14159265358 and 100000000 and 48213 people, 12.5% of 1234567, scores 10 20 30 40 50
    size=123456789 "created_at": 1700000001 took 123456789 ns, Content-Length: 1234567
    version 4.2.0.17, kernel 5.15.0-1034, Chrome/120.0.6099.109, 1920x1080, CVE-2031-44228
    request_id=7c1e02aa-91bd-4f30-8212-5550142abcde commit 3f2a901c at 0x00007f3a12345678
    BP 120/80, HbA1c 6.5%, metformin 500 mg, ICD-10 E11.9, COVID-19, ISO 27001, RTX 3080
    The patient is 45, her passport expired in 2019, and they account for 25000 jobs.
    see https://example.org/home/page and http://localhost:631
    I forgot my password and the token expired. The user said so.
    password=<SECRET_1> password: ${DB_PASSWORD} "password": null, password=**** PWD=/srv/app
    AbstractSingletonProxyFactoryBeanDefinitionReader npm_config_user_agent_and_more
""")
def test_what_identifies_nobody_stays(case):
    check(case)


def random_text(length, characters=string.ascii_letters + string.digits):
    """Make a secret at run time, so that none stands in the repository."""
    return "".join(random.Random(length).choices(characters, k=length))


@pytest.mark.parametrize(
    ("prefix", "length"),
    [
        *[("ghp_", 36), ("github_pat_", 82), ("glpat-", 20), ("sk_live_", 24), ("xoxb-1-", 24)],
        *[("AIza", 35), ("sk-", 48), ("sk-ant-api03-", 95), ("hf_", 34), ("npm_", 36), ("", 40)],
        *[("SG.", 66), ("hvs.", 24), ("$2b$12$", 53), ("eyJhbGciOiJub25lIn0.eyJzdWIiOjF9.", 43)],
    ],
)
def test_tokens_need_no_cue(prefix, length):
    check(f"I used «SECRET:{prefix}{random_text(length)}», and it failed.")


def test_an_aws_key_id_needs_no_digit():
    check(f"I used «SECRET:AKIA{random_text(16, string.ascii_uppercase)}» as always")


@cases(r"""
    DB_PASSWORD=«SECRET:XXX» PGPASSWORD=«SECRET:XXX&x;y» API_TOKEN=«SECRET:XXX»
    {"password": "«SECRET:XXX and \" more»", "apiKey":"«SECRET:XXX»"}
    {\"client_secret\": \"«SECRET:XXX»\"} 'passwd' => '«SECRET:XXX»'
    Server=db;Password=«SECRET:XXX»;Timeout=5 and /login?pwd=«SECRET:XXX%21»&next=home
    postgres://«SECRET:ana:XXX»@db.example.org:5432/app redis://«SECRET::p@XXX»@cache
    curl -u «SECRET:ana:XXX» -H 'Authorization: Bearer «SECRET:XXX»' --password «SECRET:XXX»
    <password>«SECRET:XXX»</password> Пароль: «SECRET:XXX» 密码：«SECRET:XXX»
    My password is «SECRET:XXX1». The token «SECRET:a1XXX2b» too, PIN: «SECRET:0000»
""")
def test_passwords(case):
    check(case.replace("XXX", random_text(9, "bcdfgh")))


@pytest.mark.parametrize("width", [64, 70])
@pytest.mark.parametrize("size", [119, 121, 1190, 1191, 1192, 2349])
def test_a_private_key_is_hidden_line_by_line_and_on_one_line(size, width):
    body = base64.b64encode(random.Random(size).randbytes(size)).decode()
    lines = [body[start : start + width] for start in range(0, len(body), width)]
    for line in lines:
        if len(line) >= 20 or (len(line) >= 4 and line.endswith("=")):
            check(f"«SECRET:{line}»")
    begin, end = (f"-----{word} PRIVATE KEY-----" for word in ("BEGIN", "END"))
    check(json.dumps([f"{begin}\n«SECRET:" + "\n".join(lines) + f"»\n{end}"], ensure_ascii=False))


def test_labels_choose_among_the_same_entities():
    line = "ana@example.org 4111 1111 1111 1111 078-05-1120"
    assert marked(line, labels=["ID"]) == "ana@example.org 4111 1111 1111 1111 «ID:078-05-1120»"


@cases(r"""
    pwd: «SECRET:Hunter2024» or pw: «SECRET:Hunter2024» and the secret: patience
    The password for the VPN is «SECRET:Hunter2024»
    <add key="DbPassword" value="«SECRET:open sesame»" />
    PHPSESSID=«SECRET:k2j4h5g6f7d8s9a0q1w2e3r4t5»; the verification code is «SECRET:482913»
    customer_id=«ID:4821133» and Customer #«ID:4821133»
    Unit «ADDRESS:5/22 George St» or «ADDRESS:12 rue du général Leclerc»
    2 Hard Drive failures in Chrome/120.0.0.0
    C:\Users\«USER:tom»\x and C:\\Users\\«USER:nancy»\\x
""")
def test_what_tickets_hold(case):
    check(case)


@cases(r"""
    conn = connect(host, password=password); self.token = token; def f(api_key=None):
    def login(user: str, password: SecretStr) -> Token: key_password: str | None = None,
    password = getpass.getpass('Password: ', stream=None); user = os.environ.get(name)
    secret_key=credentials['SecretAccessKey'], token=token).kill(), username=self.username,
    const token = req.headers.authorization; if (password == other.password) { pw = ""; }
    fn verify(password: &str, api_key: Option<String>) ClientSecret: cfg.ClientSecret,
    $Password = Read-Host "Password"; TOKEN=$(cat /run/token); eos_token = "</s>"
    PASSWORD_FILE: /run/secrets/db; TOKEN_KEY = 'auth_token'; max_tokens = 4096
    :param password: The password to use. class UnsupportedS3AccesspointConfigurationError:
    User: What is the capital of Peru?
    user: tell me a joke
    12345 * 6789 = 83810205 and 12345*6789=83810205 at 299792458 m/s. Sizes tried: 256 512 1024
    MAX_SIZE = 123456789; if x < 4294967296: return -2147221231; f(limit=20971521)
    081109 203615 148 INFO dfs.DataNode
    1700000000 ERROR x
    127.0.0.1, 0.0.0.0, ::1, [::1]:80, 255.255.255.0 and data[key][::2] and b[3::-1]
""")
def test_code_sums_and_logs_stay(case):
    check(case)


def test_an_indented_assignment_of_a_word_is_code():
    check("    password = answer")
    check("        user=owner,")
    check("password = «SECRET:answer»")
    check("    password = «SECRET:answer1»")


@cases(r"""
    password: Optional[str] = "«SECRET:XXX»"; var secretKey string = "«SECRET:XXX»"
    os.getenv("API_KEY", "«SECRET:XXX»"); process.env.JWT_SECRET || '«SECRET:XXX»'
    user.setPassword("«SECRET:XXX»"); var jwtSecret = []byte("«SECRET:XXX»")
    <entry key="smtp.password">«SECRET:XXX»</entry> {"name": "DB_PASSWORD", "value": "«SECRET:XXX»"}
    mysql -u root -p«SECRET:XXX» shop
    docker login -u ci -p «SECRET:XXX» registry
    DB_PASSWORD_PROD=«SECRET:XXX» SECRET_KEY_BASE=«SECRET:XXX» DB_PASSWORD_EU_WEST=«SECRET:a1XXX2»
    CREATE USER shop IDENTIFIED BY '«SECRET:XXX»'; #define WIFI_PASSWORD "«SECRET:XXX»"
    getConnection(url, "app", "«SECRET:a1XXX2»"); smtp.login("ana", "«SECRET:XXX»")
    https://hooks.slack.com/services/«SECRET:T0123ABCD/B0123ABCD/XXX1XXX»
    sql.Open("mysql", "app:«SECRET:XXX»@tcp(db)/")
    https://«SECRET:XXXXXXXXX»@git.example.org/a and https://«USER:ana»@git.example.org/a
    «SECRET:glagent-XXXXXXXXX» «SECRET:glft-XXXXXXXXX» «SECRET:1//0XXXXXXXXX» «SECRET:xai-XXXXXXXXX»
    «SECRET:xoxd-XXX%2FXXX+XXX/a%3D» «SECRET:abc8Q~XXX.XXX~XXX_XXX»
""")
def test_secrets_in_code(case):
    check(case.replace("XXX", random_text(9, "bcdfgh")))


@cases(r"""
    token = lookup("«ID:078-05-1120»"); token="x", host="«IP:10.0.0.1»", ref = «ID:48211334»
    To: [«EMAIL:ana@example.org»] From: ana<«EMAIL:ana@example.org»> //«EMAIL:ana@example.org»
    user=«USER:ana», ip=«IP:10.1.2.3» (user=«USER:bob») password=«SECRET:sunshine», x=1
    User: call «PHONE:415-555-2671», or «ID:4155552671» / «ID:4155552672» & «ID:4155552673»
    User: «USER:jsmith»
    password="«SECRET:summer(2031)»" phone2=«ID:4155552671» John(«ID:4155552671»)
""")
def test_what_is_taken_for_code_hides_no_entity(case):
    check(case)


@cases("""
    host«IP:129.206.196.21».example.com and ec2-«IP:54-12-33-7».example.com, but v1.2.3.4.zip
    born «DATE:14 March 1985», DOB: «DATE:03/14/1985», date of birth is «DATE:March 14, 1985»
    geboren am «DATE:14. März 1985», né le «DATE:1er mars 1985», ur. «DATE:14.03.1985»
    nacido el «DATE:14 de marzo de 1985», дата рождения: «DATE:14.03.1985»
    出生日期：«DATE:1985年3月14日», sinh ngày «DATE:14 tháng 3 năm 1985», but on 14 March 1985
""")
def test_addresses_in_host_names_and_dates_of_birth(case):
    check(case)


@cases(r"""
    DB_PASSWORD=«SECRET:blue_whale» DB_PASSWORD=«SECRET:john.smith» DB_PASSWORD=«SECRET:password»
    MYSQL_ROOT_PASSWORD: «SECRET:super_secret_password»
    run --password=«SECRET:root_pass»
    Server=a;Pwd=«SECRET:blue_whale»; /?a=1&password=«SECRET:b.whale»
    password: «SECRET:blue_whale»
    password = "«SECRET:admin_password»"; my password is «SECRET:Summer(2024)», cvv «SECRET:123»
    my password is «SECRET:sunshine», but my password is expired
    INFO User: «USER:mgarcia» logged in, User: «USER:jlee», Host: web1
    password: user.password
    REQUIRE_PASSWORD=false; getenv("TOKEN_PATH", "/etc/token"); t("password", "Enter your password")
""")
def test_a_value_that_looks_like_code_is_told_by_its_setting(case):
    check(case)
