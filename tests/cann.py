"""Builds a stand-in for CANN's libraries, on which the real torch_npu runs. Its times mean nothing."""

import os
import re
import shutil
import subprocess
import sys
from importlib import metadata, util
from pathlib import Path

from filelock import FileLock

from kernelopt.records.operator import digest
from kernelopt.targets.toolchains import cache_folder

SOURCES = Path(__file__).parent / "npu/cann"
RUNTIME_NAME = re.compile(
    rb"\b(acl(?:tdt|rt|op|mdl|prof|Set|Get|Create|Destroy|Init|Finalize|App|sys)[A-Za-z0-9]*"
    rb"|(?:Hccl|Msprof|rt)[A-Z][A-Za-z0-9]*)\0"
)
SAME_LIBRARY = (
    "hccl",
    "acl_op_compiler",
    "ge_runner",
    "graph",
    "msprofiler",
    "acl_tdt_channel",
    "ascend_hal",
    "runtime",
)
MSPROF = """\
#!/bin/sh
for argument; do case $argument in --output=*) folder=${argument#*=};; esac; done
[ -n "$folder" ] || exit 0
umask 027
mkdir -p "$folder/mindstudio_profiler_output"
{
    printf 'Device_id,Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us),'
    echo 'Task Wait Time(us),Block Dim,aiv_vec_ratio,aiv_mte2_ratio'
    cat "$folder/rows"
} > "$folder/mindstudio_profiler_output/op_summary_20260101.csv"
# torch_npu polls for that file, and gives up if msprof has ended first. The real one takes seconds.
for _ in $(seq 100); do
    grep -qs 'CANNTimelineParser finish' "$folder"/../logs/* && break
    sleep 0.1
done
sleep 0.1
"""
COMPILER = """\
#!/bin/sh
[ "$1" = --help ] && exit 0
for argument; do output=$argument; done
echo binary > "${output}_reloc.o"
"""
HEADERS = (
    "runtime/runtime/rt.h",
    "acl/acl.h",
    "ATen/ATen.h",
    "torch_npu/csrc/core/npu/NPUWorkspaceAllocator.h",
    "torch_npu/csrc/framework/OpCommand.h",
)


def environment():
    """The variables of a machine with a 910B4. The first call installs torch-npu and builds the rest."""
    version = metadata.version("torch").partition("+")[0]
    texts = "".join(path.read_text() for path in (Path(__file__), *sorted(SOURCES.glob("*.[ch]*"))))
    packages = cache_folder() / f"stand-in/torch-npu-{version}-py{sys.version_info.minor}"
    home = packages.with_name(f"cann-{digest(version + texts)}")
    packages.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(packages.parent / "lock"):
        if not packages.exists():
            install = ["install", "--no-deps", "--target", packages, f"torch-npu=={version}"]
            subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
        if not (home / "ascend_toolkit_install.info").exists():
            build(home, packages / "torch_npu")
    return {
        "ASCEND_HOME_PATH": str(home),
        "ASCEND_OPP_PATH": str(home / "opp"),
        "LD_LIBRARY_PATH": str(home / "lib64"),
        "PATH": os.pathsep.join([str(home / "bin"), str(home / "tools/profiler/bin"), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(SOURCES), str(packages)]),
    }


def build(home, torch_npu):
    libraries, torch = home / "lib64", Path(util.find_spec("torch").origin).parent
    for folder in ("lib64", "opp", "runtime", "compiler"):
        (home / folder).mkdir(parents=True, exist_ok=True)
    scripts = {"bin/npu-smi": "#!/bin/sh\n", "tools/profiler/bin/msprof": MSPROF}
    scripts |= {"bin/bisheng": "#!/bin/sh\necho hiipu64\n", "bin/bishengir-compile": COMPILER}
    scripts |= {f"include/{name}": '#include "driver.h"\n' for name in HEADERS}
    for name, text in (scripts | {"tools/profiler/profiler_tool/analysis/msprof/msprof.py": ""}).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
        (home / name).chmod(0o755)
    for header in (SOURCES / "driver.h", torch_npu / "include/third_party/acl/inc/profiling/aprof_pub.h"):
        shutil.copy(header, home / "include")
    binaries = [*torch_npu.glob("lib/lib*npu*.so"), *torch_npu.glob("_C*.so")]
    wanted = {name.decode() for path in binaries for name in RUNTIME_NAME.findall(path.read_bytes())}
    written = set(
        re.findall(r"\w+", (SOURCES / "runtime.c").read_text() + (SOURCES / "operators.cpp").read_text())
    )
    (home / "rest.c").write_text("".join(f"long {name}(void) {{ return 0; }}\n" for name in wanted - written))

    def link(compiler, name, *arguments):
        command = [compiler, "-shared", "-fPIC", "-w", f"-L{libraries}", "-o", libraries / f"lib{name}.so"]
        subprocess.run([*command, *arguments], check=True)

    link("gcc", "ascendcl", SOURCES / "runtime.c", home / "rest.c", "-Wl,-soname,libascendcl.so")
    for name in SAME_LIBRARY:
        link("gcc", name, "-x", "c", os.devnull, "-Wl,--no-as-needed", "-lascendcl")
    with_torch = [f"-I{torch}/include", f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-ltorch_cpu", "-lc10"]
    link("g++", "opapi", "-std=c++20", SOURCES / "operators.cpp", "-lascendcl", *with_torch)
    link("gcc", "nnopbase", "-x", "c", os.devnull, "-Wl,--no-as-needed", "-lopapi")
    (home / "ascend_toolkit_install.info").write_text("version=8.5.0\n")
