"""Starts the `prep` command."""

import gc
import sys

from prep_cli import _shadowing
from prep_cli.system.signals import exiting_on_signals


def main() -> None:
    with exiting_on_signals():
        if problem := _shadowing():
            sys.exit(f"prep: {problem}")
        # Collecting while modules load, and again as Python ends, is a sixth of a short run.
        gc.set_threshold(100_000)
        from prep_cli.cli.main import main

        try:
            main()
        finally:
            gc.freeze()


if __name__ == "__main__":
    main()
