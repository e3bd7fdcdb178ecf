import subprocess
from pathlib import Path

import pytest

from kernelopt.languages.triton.worker.bishengir import once_more_after_a_crash


def run(script):
    return subprocess.run(["sh", "-c", f"echo >> tries; {script}"], check=True, capture_output=True).stdout


def test_a_crash_of_the_vendors_tool_gets_a_second_try():
    script = "test -e crashed && echo linalg || { touch crashed; kill -SEGV $$; }"
    assert once_more_after_a_crash(run, script) == b"linalg\n"


@pytest.mark.parametrize(("script", "tries"), [("exit 1", 1), ("kill -SEGV $$", 2)])
def test_an_error_or_a_second_crash_stands(script, tries):
    with pytest.raises(subprocess.CalledProcessError):
        once_more_after_a_crash(run, script)
    assert Path("tries").read_text().count("\n") == tries
