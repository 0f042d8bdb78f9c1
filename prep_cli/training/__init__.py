"""Gold data, scoring, and training the tagger."""
