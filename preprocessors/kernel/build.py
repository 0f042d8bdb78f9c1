"""Compile the kernel where prep is installed: `python -m preprocessors.kernel.build`."""

import sys

from preprocessors.kernel import compile_kernel

if __name__ == "__main__":
    try:
        print(compile_kernel())
    except OSError as error:
        sys.exit(
            f"prep: cannot compile the kernel: {error}\n"
            "  Install gcc or clang, or name yours in CC. prep also works without the kernel."
        )
