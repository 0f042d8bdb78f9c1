"""From spans to placeholders, and back."""
