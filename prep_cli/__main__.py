"""Starts the `prep` command."""

import sys

from prep_cli import _shadowing


def main() -> None:
    if problem := _shadowing():
        sys.exit(f"prep: {problem}")
    from prep_cli.main import main

    main()


if __name__ == "__main__":
    main()
