"""Making `import mxnet` give this library.

The alias is a small package named `mxnet`, in a folder that is not on Python's path until someone
asks. A path reaches every kind of worker process, which an entry in `sys.modules` does not.
"""

import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from hybrid.compat import paths
from hybrid.core.errors import MXNetError

MXNET_VERSION = "1.9.1"
_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "alias_path")


def install() -> None:
    """Make `import mxnet` give `hybrid`, in this process and in its `multiprocessing` workers."""
    present = sys.modules.get("mxnet")
    if present is not None and not paths.is_root(present):
        raise MXNetError(f"call install() before importing mxnet; {present!r} is already loaded")
    if _FOLDER not in sys.path:
        sys.path.insert(1, _FOLDER)  # Scripts expect their own folder to come first.
    if present is None:
        source = os.path.join(_FOLDER, "mxnet", "__init__.py")
        spec = importlib.util.spec_from_file_location("mxnet", source)
        assert spec is not None
        sys.modules["mxnet"] = importlib.util.module_from_spec(spec)
        fill(sys.modules["mxnet"])


def fill(module: ModuleType) -> None:
    """Give the `mxnet` package its contents."""
    vars(module).update(paths.top_level(), __version__=MXNET_VERSION)
    paths.add_root(module)


def run_python(arguments: Sequence[str]) -> NoReturn:
    """Become `python ARGUMENTS...`, with the alias for it and for the processes that it starts."""
    search_path = os.pathsep.join(filter(None, (_FOLDER, os.environ.get("PYTHONPATH"))))
    command, environment = [sys.executable, *arguments], os.environ | {"PYTHONPATH": search_path}
    if os.name == "nt":  # There, exec returns to the shell at once.
        import subprocess

        sys.exit(subprocess.call(command, env=environment))
    os.execve(sys.executable, command, environment)
