"""Times the kernels of a batch of `operators/matrix` beside the fastest other ways to compute each.

kernelopt batch experiments/operators/matrix --target h200 --strict --trials 0 --json > report.json
python experiments/benchmarks/matrix.py report.json
"""

import importlib.util
import json
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from types import ModuleType

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from kernelopt.targets.catalog import find_target
from kernelopt.worker.timer import Timer

OPERATORS = Path(__file__).parents[1] / "operators/matrix"
TURNS = 3


def imported(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"{path.parent.name}_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def rivals(name: str, model: torch.nn.Module, inputs: list[torch.Tensor]) -> dict[str, Callable]:
    if name != "causal_prefill":
        tuned = torch.compile(model, mode="max-autotune-no-cudagraphs", dynamic=False)
        return {"eager": model, "max-autotune": tuned}
    tokens = inputs[0].shape[2]
    mask = create_block_mask(lambda batch, head, query, key: query >= key, None, None, tokens, tokens)
    flex = torch.compile(flex_attention, mode="max-autotune-no-cudagraphs", dynamic=False)
    return {
        "SDPA cuDNN": sdpa_kernel(SDPBackend.CUDNN_ATTENTION)(model.forward),
        "SDPA flash": sdpa_kernel(SDPBackend.FLASH_ATTENTION)(model.forward),
        "FlexAttention": lambda q, k, v: flex(q, k, v, block_mask=mask, enable_gqa=True),
    }


def main() -> None:
    torch.set_default_device("cuda")
    torch.set_grad_enabled(False)
    print("| operator | first input | kernel | others |\n|---|---|---:|---|")
    for result in sorted(
        json.loads(Path(sys.argv[1]).read_text())["results"], key=lambda each: each["operator"]
    ):
        name = result["operator"]
        operator = imported(OPERATORS / f"{name}.py")
        arguments = getattr(operator, "get_init_inputs", list)()
        model, new = operator.Model(*arguments), imported(Path(result["kernel"])).ModelNew(*arguments)
        new.load_state_dict(model.state_dict())
        for inputs in operator.get_input_groups():
            torch.compiler.reset()
            calls = {"kernel": new} | rivals(name, model, inputs)
            turns = [
                {key: Timer().median_us(call, inputs) for key, call in calls.items()} for _ in range(TURNS)
            ]
            times = {key: median(turn[key] for turn in turns) for key in calls}
            if name == "paged_decode":
                _, keys, values, _, lengths = inputs
                moved = int(lengths.sum()) * (keys[0, 0].nbytes + values[0, 0].nbytes)
                times["memory floor"] = moved / find_target(result["target"]).bandwidth_gb_s / 1e3
            own = times.pop("kernel")
            others = ", ".join(f"{key} {us:,.1f} ({us / own:.2f})" for key, us in times.items())
            print(f"| {name} | {list(inputs[0].shape)} | {own:,.1f} | {others} |", flush=True)


if __name__ == "__main__":
    main()
