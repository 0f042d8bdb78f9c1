"""The build hook: it compiles the kernel if there is a C compiler. prep also works without it."""

import os
import re
import runpy
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        kernel = runpy.run_path(os.path.join(self.root, "preprocessors/kernel/__init__.py"))
        try:
            library = kernel["compile_kernel"]()
        except OSError as error:
            self.app.display_warning(f"prep is built without its kernel: {error}")
            return
        # The library knows nothing of Python, so it suits every version on this platform.
        build_data.update(pure_python=False, tag=f"py3-none-{platform_tag()}")
        build_data["artifacts"].append(os.path.relpath(library, self.root))


def platform_tag() -> str:
    # From macOS 11 on, installers accept only a minor version of 0.
    platform = re.sub(r"^macosx-(?!10\.)(\d+)[\d.]*", r"macosx-\1.0", sysconfig.get_platform())
    return re.sub("[-.]", "_", platform)
