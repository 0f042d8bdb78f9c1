"""The preprocessor contract and the built-ins. Nothing here knows corpora, caches or terminals."""
