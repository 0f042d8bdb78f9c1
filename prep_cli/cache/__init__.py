"""Side files: their format, where they lie, and whether they are fresh."""
