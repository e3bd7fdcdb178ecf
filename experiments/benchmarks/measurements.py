"""The published times in experiments/measurements, each with what the time model needs to estimate it."""

import ast
import csv
import importlib
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from kernelopt.calibrate import measured
from kernelopt.errors import BadInput
from kernelopt.estimate.fit import Measured
from kernelopt.estimate.model import Workload
from kernelopt.gate.site import Site
from kernelopt.operators.load import read_operator
from kernelopt.records.operator import Case, Rules, Source
from kernelopt.records.progress import Progress
from kernelopt.settings import load_settings
from kernelopt.sites import open_gate, open_site
from kernelopt.targets.catalog import find_target
from kernelopt.worker.calling import invoke
from kernelopt.worker.calls import touched_bytes
from kernelopt.worker.npu_stand_in.module import stand_in_for_npu
from kernelopt.worker.reference.operator_file import OperatorFile
from kernelopt.worker.reference.recording import CallRecorder
from kernelopt.worker.trees import tensors

FOLDER = Path(__file__).resolve().parents[1] / "measurements"
B4 = load_settings(target="910b4", device="none")


@dataclass(frozen=True)
class Point:
    group: str
    name: str
    number: int
    """The odd ones are fitted to, and the even ones are reported."""
    measured: Measured
    convolves: bool = False


def rows_of(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((FOLDER / name).read_text().splitlines()))


def problem_file(kernelbench: Path, level: str, number: str) -> Path:
    return next((kernelbench / f"level{level}").glob(f"{number}_*.py"))


def eager_problems(kernelbench: Path, chip: str) -> Iterator[Point]:
    for row in rows_of(f"{chip}-problems.csv"):
        level, number = row.get("level", "1"), row["problem"]
        path = problem_file(kernelbench, level, number)
        try:
            file = OperatorFile(Source(str(path), path.read_text()), torch.device("meta"), Rules())
            model, (inputs,) = file.build(file.constructor_arguments()), file.read_cases()
            with file.running("forward"):
                point = _eager(model, inputs, model.state_dict(), float(row["eager_us"]), chip)
        except BadInput as error:
            print(f"Left out: {error}", file=sys.stderr)
            continue
        convolves = any(call.op == "convolution" for call in point.workloads[0].calls)
        yield Point(
            f"{chip}, eager, KernelBench level {level}", f"{level}/{number}", int(number), point, convolves
        )


def eager_operators() -> Iterator[Point]:
    stand_in_for_npu()
    for row in rows_of("910b2-operators.csv"):
        given = [_tensor(*each.split(":")) for each in row["tensors"].split()]
        settings = {
            name: _value(text) for name, text in (each.split("=") for each in row["settings"].split())
        }
        call, name = CALLS[row["operator"]], f"{row['operator']} {row['case']}"
        point = _eager(
            lambda *args, call=call, named=settings: call(*args, **named), given, {}, float(row["us"])
        )
        yield Point(
            f"910b2, eager, {row['operator']}", name, int(row["case"]), point, "conv" in row["operator"]
        )


def kernels(kernelbench: Path, akg: Path, site: Site) -> Iterator[Point]:
    for row in rows_of("910b4-problems.csv"):
        path = problem_file(kernelbench, "1", row["problem"])
        kernel = next((akg / "database/local/ascend910b4/triton_ascend").glob(f"{row['problem']}_*.py"))
        with open_gate(site, read_operator(path, B4), B4, Progress(), False) as gate:
            point = measured(gate, as_candidate(path, kernel), float(row["kernel_us"]))
        yield Point("910b4, kernels", f"1/{row['problem']}", int(row["problem"]), point)


def serving_kernels(folder: Path) -> Iterator[Point]:
    """`folder` has an operator file `<row>.py` and a candidate `<row>_kernel.py` for each row."""
    settings = load_settings(target="910b2", device="none")
    with open_site(settings, Progress()) as site:
        for row in rows_of("910b2-kernels.csv"):
            if row["left_out"]:
                continue
            operator, kernel = (folder / f"{row['row']}{end}.py" for end in ("", "_kernel"))
            with open_gate(site, read_operator(operator, settings), settings, Progress(), False) as gate:
                point = measured(gate, kernel.read_text(), float(row["us"]))
            yield Point(f"910b2, kernels, {row['operator']}", f"row {row['row']}", int(row["row"]), point)


def as_candidate(operator: Path, kernel: Path) -> str:
    """Each of akg's files has one function that launches its kernels, and no module."""
    text = kernel.read_text()
    function = re.findall(r"^def (\w+_torch)\(", text, re.M)[-1]
    module = f"class ModelNew(Model):\n    def forward(self, *args):\n        return {function}(*args)\n"
    return "\n\n".join([operator.read_text(), text, module])


def _eager(function: Callable[..., Any], inputs: Any, state: Any, us: float, chip: str = "910b2") -> Measured:
    with (recorder := CallRecorder()).recording():
        outputs = invoke(function, inputs)
    case = Case(
        (), (), (), tuple(recorder.calls), sum(map(touched_bytes, tensors([inputs, state, outputs]))), ""
    )
    return Measured((Workload((), case.calls, case.bytes, find_target(chip), "default"),), us, chip)


def _tensor(dtype: str, shape: str) -> torch.Tensor:
    return torch.empty(
        [int(size) for size in shape.split("x") if size], dtype=getattr(torch, dtype), device="meta"
    )


def _value(text: str) -> Any:
    if text[0].isalpha() and text not in ("True", "False"):
        return text
    return ast.literal_eval(text.replace("x", ","))


def _npu(name: str) -> Any:
    return getattr(importlib.import_module("torch_npu"), f"npu_{name}")


def _attention(q: Any, k: Any, v: Any, is_causal: bool) -> Any:
    # With fewer queries than keys, the mask ends at the last key and hides next to nothing.
    causal, heads = is_causal and q.shape[1] == k.shape[1], (each.transpose(1, 2) for each in (q, k, v))
    return functional.scaled_dot_product_attention(*heads, is_causal=causal, enable_gqa=True)


def _scatter(x: Any, index: Any, values: Any, dim: int, reduce: str = "") -> Any:
    if reduce in ("", "add"):
        return getattr(x.clone(), "scatter_add_" if reduce else "scatter_")(dim, index.long(), values)
    return x.clone().scatter_reduce_(dim, index.long(), values, reduce.replace("multiply", "prod"))


def _grouped(x: Any, weight: Any, *bias: Any, transpose_weight: bool) -> Any:
    ends = torch.empty(len(weight), dtype=torch.int64)
    weight = weight.mT if transpose_weight else weight
    return _npu("grouped_matmul")([x], [weight], group_list=ends, split_item=2, group_type=0)


def _swiglu(x: Any, dim: int) -> Any:
    return _npu("swiglu")(x[..., : x.shape[-1] // 2 * 2].contiguous(), dim)


CALLS: dict[str, Callable[..., Any]] = {
    "gelu": functional.gelu,
    "sigmoid": torch.sigmoid,
    "mish": functional.mish,
    "maximum": torch.maximum,
    "softmax": torch.softmax,
    "arg_max": torch.argmax,
    "cross_entropy_loss": functional.cross_entropy,
    "cummin": torch.cummin,
    "gather": lambda x, index, dim: x.gather(dim, index),
    "scatter": _scatter,
    "unsorted_segment_sum": lambda x, ids, num_segments: x.new_zeros(
        num_segments, *x.shape[ids.dim() :]
    ).index_add_(0, ids.flatten().long(), x.flatten(0, ids.dim() - 1)),
    "group_norm": lambda x, weight, bias, num_groups: functional.group_norm(x, num_groups, weight, bias),
    "rms_norm": lambda x, weight: _npu("rms_norm")(x, weight),
    "swi_glu": _swiglu,
    "dynamic_quant": lambda x: _npu("dynamic_quant")(x),
    "conv_2d": lambda x, weight, bias, strides, pads, dilations: functional.conv2d(
        x, weight, bias, strides, pads[:2], dilations
    ),
    "depthwise_conv_2d": lambda x, weight, bias, **more: functional.conv2d(
        x, weight[:, None], bias, groups=x.shape[1], **more
    ),
    "adaptive_avg_pool_3d": functional.adaptive_avg_pool3d,
    "resize_bilinear": lambda x, output_size=None, scale_factor=None: functional.interpolate(
        x, output_size, scale_factor, "bilinear"
    ),
    "top_k": torch.topk,
    "transpose": lambda x, perm: x.permute(perm).contiguous(),
    "grouped_matmul": _grouped,
    "quant_matmul": lambda x, weight, scale, *more: _npu("quant_matmul")(
        x, weight, scale, output_dtype=torch.float16
    ),
    "mha": _attention,
    "gqa": _attention,
}
