"""The labels of `rules` and `pii`, validation of labels, and parsing of tags such as B-PER."""

import re
from collections.abc import Collection, Sequence

from preprocessors.errors import PrepError, UsageError, suggest

LABEL = re.compile(r"[^\W\d_][\w-]{0,63}")
LABEL_RULE = "A label is a letter, then up to 63 letters, digits, _ or -."
NOTATIONS = (
    re.compile("(?P<side>[BIESLU])-(?P<label>.+)"),
    re.compile("(?P<side>[BIMESLU])[-_](?P<label>.+)", re.IGNORECASE),
    re.compile("(?P<label>.+)[-_](?P<side>[BIMESLU])", re.IGNORECASE),
)

INSIDE_URLS = ("EMAIL", "PHONE", "IP", "CREDIT_CARD", "IBAN")
"""The labels that are found inside a URL too, when URL is not chosen."""

PEOPLE = ("PER", "PERSON")
"""What models call the names of people."""

RULES_LABELS = (
    "URL",
    "EMAIL",
    "PHONE",
    "IP",
    "DATE",
    "TIME",
    "MONEY",
    "PERCENT",
    "NUMBER",
    "MENTION",
    "HASHTAG",
    "CREDIT_CARD",
    "IBAN",
)
"""The labels that `rules` gives."""

PII_LABELS = (
    "EMAIL",
    "PHONE",
    "IP",
    "CREDIT_CARD",
    "IBAN",
    "ID",
    "MAC",
    "USER",
    "ADDRESS",
    "SECRET",
    "DATE",
)
"""The labels that `pii` gives."""


def split_tags(tags: Sequence[str]) -> list[tuple[str, str]]:
    """Return each tag's side and label: B and PER for B-PER, B_PER, b-PER, PER-B or PER_B."""
    usual, *others = ([_split_tag(tag, notation) for tag in tags] for notation in NOTATIONS)
    # E_MAIL and CLASS_B may be plain labels, so another notation needs evidence.
    for split in others:
        if all(side or label == "O" for side, label in split) or any(
            side in ("I", "M") and ("B", label) in split for side, label in split
        ):
            return split
    return usual


def _split_tag(tag: str, notation: re.Pattern[str]) -> tuple[str, str]:
    match = notation.fullmatch(tag)
    return (match["side"].upper(), match["label"]) if match else ("", tag)


def check_label(name: str, label: str) -> None:
    if not (isinstance(label, str) and LABEL.fullmatch(label)):
        raise UsageError(f"{name}: {label!r} cannot be a label", LABEL_RULE)


def refuse_no_labels(name: str, labels: Sequence[str] | None) -> None:
    if labels is not None and not labels:
        raise UsageError(
            f"{name} needs at least one label", "Leave labels out to keep all of the model's."
        )


def check_known(name: str, labels: Sequence[str], known: Collection[str]) -> None:
    for label in labels:
        if label not in known:
            raise UsageError(
                f"{name}: the model has no label {label!r}",
                f"{suggest(label, known)}Its labels are {', '.join(sorted(known))}.",
            )


def check_usable(name: str, labels: Collection[str]) -> None:
    """Refuse a label that no placeholder can hold, before its first entity would fail."""
    usable = sorted(filter(LABEL.fullmatch, labels))
    if unusable := set(labels).difference(usable):
        leave_out = f", or leave it out with labels={','.join(usable)}" if usable else ""
        raise PrepError(
            f"{name}: prep cannot use the model's label {min(unusable)!r}",
            f"{LABEL_RULE} Rename it in a copy of the model{leave_out}.",
        )
