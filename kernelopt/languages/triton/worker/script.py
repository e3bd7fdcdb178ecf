"""Runs a script as `python SCRIPT.py` does, with a device emulated. Its arguments: TARGET SCRIPT [ARGS...]"""

import builtins
import importlib.machinery
import importlib.util
import json
import sys
from pathlib import Path
from types import ModuleType


def main() -> None:
    target, sys.argv = json.loads(sys.argv[1]), sys.argv[2:]
    script = Path(sys.argv[0])
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(script.resolve().parent)
    _import_package()
    from kernelopt.languages.triton.worker.emulator import emulate
    from kernelopt.records.target import Target

    emulate(Target(**target))
    _run_as_main(script.absolute())


def _import_package() -> None:
    """By its path, because a toolchain's own Python does not have it installed."""
    spec = importlib.util.spec_from_file_location("kernelopt", Path(__file__).parents[3] / "__init__.py")
    assert spec and spec.loader
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def _run_as_main(path: Path) -> None:
    """runpy would take `__main__` away again, while threads and exit handlers still need it."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", str(path))
    vars(module).update(__file__=str(path), __cached__=None, __loader__=loader, __builtins__=builtins)
    try:
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        # Python itself reports the error and chooses the exit code. Only our frames are left out.
        hook, frames = sys.excepthook, error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook = lambda kind, value, _: hook(kind, value.with_traceback(frames), frames)
        raise


if __name__ == "__main__":
    main()
