"""The host's time for one call at one token: a bare Triton launch, and each of our ways to make it.

    python experiments/benchmarks/launch.py --target h100

With no such device, Triton compiles for it and does all of its own work for a launch, and only the driver's
call is left out. That makes the bare launch cheaper than it is, and so the ratios larger.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from statistics import median

OPERATOR = Path(__file__).parents[1] / "operators/llama/rms_norm.py"
CALLS, REPEATS = 100, 600


def without_a_device(target: str) -> list[str]:
    """Gives the list to which each kernel that is compiled adds its name."""
    import triton
    from triton.compiler import CompiledKernel

    from kernelopt.languages.triton.worker import bishengir
    from kernelopt.languages.triton.worker.offline import OfflineDriver
    from kernelopt.targets.catalog import find_target
    from kernelopt.worker.npu_stand_in.module import stand_in_for_npu

    stand_in_for_npu()
    OfflineDriver(find_target(target)).activate()
    if find_target(target).vendor == "ascend":
        bishengir.stop_at_linalg()
    compiled = []

    def load(kernel: CompiledKernel) -> None:
        if kernel.module is None:
            kernel.module, kernel.function = "none", 0
            vars(kernel)["_run" if isinstance(getattr(type(kernel), "run", 0), property) else "run"] = skip
            compiled.append(kernel.name)

    def skip(*arguments: object) -> None:
        pass

    triton.compiler.CompiledKernel._init_handles = load
    return compiled


def measure(target: str, folder: Path) -> None:
    import torch

    sys.path.insert(0, str(folder))
    import timed

    kernel = timed.KERNELS["rms_norm"]
    device = kernel.manifest["device"]
    if device == "npu" or not torch.cuda.is_available():
        device, kernel.device_types = "cpu", ("cpu",)
        without_a_device(target)
    file, width = kernel.file, kernel.operator.WIDTH
    new, swapped = file.ModelNew(width).to(device), timed.apply(kernel.operator.Model(width).to(device))
    x, weight, launches = torch.randn(1, width, device=device).bfloat16(), new.weight, []
    file.rms_norm_kernel.run = lambda *args, grid, warmup, **options: launches.append((grid, args, options))
    file.rms_norm(x, weight, new.eps)
    del file.rms_norm_kernel.run
    ((grid, args, options),), batch = launches, x[None]

    def bare() -> None:
        file.rms_norm_kernel[grid](*args[:2], torch.empty_like(x), *args[3:], **options)

    ways = {
        "allocate and launch": bare,
        "the plain function": lambda: file.rms_norm(x, weight, 1e-6),
        "ModelNew.forward, with its checks": lambda: new.forward(x),
        "forward after apply": lambda: swapped.forward(x),
        "the same, with a batch dimension": lambda: swapped.forward(batch),
        "the custom operator": lambda: file.WRAPPER.ops[0](x, weight, 1e-6),
    }
    with torch.inference_mode():
        rounds = [[timeit.timeit(way, number=CALLS) for way in ways.values()] for _ in range(REPEATS)]
    assert timed.report(swapped)[0]["fallbacks"] == 0
    # A machine's speed drifts, so each time is compared with the bare launch of its own round.
    for place, name in enumerate(ways):
        time_us = median(times[place] for times in rounds) / CALLS * 1e6
        print(f"| {name} | {time_us:.1f} | {median(times[place] / times[0] for times in rounds):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="h100")
    parser.add_argument("--package", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.package:
        return measure(given.target, given.package)
    import kernelopt
    from kernelopt.languages.triton.install import ensure_toolchain, recipe_for
    from kernelopt.records.progress import Progress
    from kernelopt.targets.catalog import find_target

    toolchain = ensure_toolchain(recipe_for(find_target(given.target)), Progress())
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"KERNELOPT_DB": f"{folder}/history.db"}
        run = kernelopt.optimize(OPERATOR, given.target, trials=0, db=f"{folder}/history.db", out=folder).run
        package = ["package", run, "--name", "timed", "--out", f"{folder}/package", "--allow-estimated"]
        subprocess.run(
            [sys.executable, "-m", "kernelopt", *package], env=environment, check=True, capture_output=True
        )
        environment |= {**toolchain.variables, "PYTHONPATH": str(toolchain.folder or "")}
        command = [sys.executable, __file__, "--target", given.target, "--package", f"{folder}/package"]
        subprocess.run(command, env=environment, check=True)
    return None


if __name__ == "__main__":
    main()
