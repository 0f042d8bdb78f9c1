"""Counting a corpus's entities, and showing them to people."""
