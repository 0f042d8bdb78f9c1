"""`--placeholder fake`: stand-ins that look real, from ranges that belong to nobody.

A digest alone chooses each. Any change here would change users' pseudonyms.
"""

from functools import cache

from preprocessors.errors import require_extra


@cache
def name_lists() -> tuple[list[str], list[str]]:
    """Return Faker's first and last names. Its generator is slow, and varies between versions."""
    require_extra("fake", "faker")
    from faker.providers.person.en_US import Provider

    return sorted(Provider.first_names), sorted(Provider.last_names)


def fake(label: str, value: str, digest: bytes) -> str:
    """Return the stand-in for a normalised value. A label that has none gets its digest."""
    first_names, last_names = name_lists()
    first = first_names[int.from_bytes(digest[:4]) % len(first_names)]
    last = last_names[int.from_bytes(digest[4:8]) % len(last_names)]
    number, code = int.from_bytes(digest[8:]), digest[8:].hex()
    user = f"{first}{last}{number % 10_000}".lower()
    match label:
        case "PER" | "PERSON":
            return f"{first} {last}" if " " in value else first
        case "ORG":
            return f"{first} {last} Ltd"
        case "LOC" | "GPE":
            return last + ("ville", "ford", "field", "haven", "port")[number % 5]
        case "ADDRESS":
            return f"{1 + number % 999} {last} Street"
        case "USER":
            return user
        case "MENTION":
            return f"@{user}"
        case "EMAIL":  # RFC 2606 reserves the domain.
            return f"{first}.{last}{number % 10_000}@example.com".lower()
        case "URL":
            return f"https://example.com/{code[:10]}"
        case "PHONE":  # North America keeps 555-0100 to 555-0199 for fiction.
            return f"{_area_code(number // 100)}-555-01{number % 100:02}"
        case "IP" if ":" in value:  # RFC 3849 reserves the range for documentation.
            return f"2001:db8::{digest[8:].hex(':', 2)}"
        case "IP":  # RFC 2544 reserves the range for benchmarks.
            return f"198.{18 + digest[8] % 2}.{digest[9]}.{digest[10]}"
        case "MAC":  # 02 marks an address that no maker has assigned.
            return f"02:{digest[8:13].hex(':')}"
        case "CREDIT_CARD":
            return _invalid_card(f"4{number % 10**14:014}")
        case "IBAN":  # The check digits are never 00.
            return f"DE00{number % 10**18:018}"
        case "ID":  # ZZ is no country's code.
            return f"ZZ{number % 10**10:010}"
        case "SECRET":
            return f"example-{code}"
    return f"<{label}_{digest[:8].hex()}>"


def _area_code(number: int) -> int:
    """Choose from 200 to 999, but not 911 or another N11 code, which a phone dials at once."""
    while number % 100 == 11:
        number //= 800
    return 200 + number % 800


def _invalid_card(digits: str) -> str:
    """Complete 15 digits with one that fails the Luhn check."""
    values = (int(digit) << (place % 2 == 0) for place, digit in enumerate(digits))
    digits += str((1 - sum(value // 10 + value % 10 for value in values)) % 10)
    return " ".join(digits[start : start + 4] for start in range(0, 16, 4))
