"""Starts the `prep` command."""

import sys

from prep_cli import _shadowing
from prep_cli.system.signals import exiting_on_signals


def main() -> None:
    with exiting_on_signals():
        if problem := _shadowing():
            sys.exit(f"prep: {problem}")
        from prep_cli.cli.main import main

        main()


if __name__ == "__main__":
    main()
