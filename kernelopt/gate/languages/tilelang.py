"""TileLang-Ascend."""

from collections.abc import Callable

from kernelopt.records.progress import Progress
from kernelopt.targets import tilelang


class TileLang:
    name = "tilelang"

    def install(self, progress: Progress, agree: Callable[[str], bool]) -> None:
        tilelang.install(progress)

    def status(self) -> str:
        if not tilelang.is_installed():
            return "not installed; `kernelopt install tilelang` does that"
        how = ", under qemu" * tilelang.is_emulated()
        missing = "" if tilelang.cpp_compiler() else "; its simulator needs g++, which is missing"
        return f"tilelang-ascend {tilelang.VERSION} in {tilelang.home()}{how}{missing}"


LANGUAGE = TileLang()
