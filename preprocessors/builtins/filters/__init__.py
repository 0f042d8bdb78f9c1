"""The built-in filters. A filter's first module holds only its options, as cache hits import it."""
