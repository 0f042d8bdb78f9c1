"""The built-ins. The first module of each needs no numpy, as cache hits import it."""
