"""Restore a whole text or table: pair it with its records, check it, and put the values back."""
