"""The Python API. `prep_cli` exports its classes."""
