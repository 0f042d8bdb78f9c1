"""The labels that `rules` gives. The scanner reports each as its index here."""

LABELS = (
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
