"""The preprocessor contract and the built-ins. Nothing here knows corpora, caches or terminals.

The modules at the top are the contract, which prep_cli and plugins rely on, and `kernel` is the
optional C code. `builtins` has the preprocessors that come with prep; `helpers` what they share.
"""
