"""Compares kernel.py with reference.py. Run it with Python or pytest. It does not need kernelopt.

On a device it runs the real shapes. With none, a Triton kernel runs reduced shapes in the interpreter.
"""

import contextlib
import copy
import enum
import functools
import importlib
import importlib.util
import itertools
import json
import os
import sys
import types
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import SUPPORTED_NODES, register_pytree_node, tree_flatten, tree_map, tree_map_only

HERE = Path(__file__).resolve().parent
RUN = json.loads((HERE / "kernelopt.json").read_text(encoding="utf-8"))
HALVES = (torch.float16, torch.bfloat16)
EMULATED_CORES = 4
# Relative errors that are allowed: units in the last place, and the least with and without TF32.
ULPS, TF32_ERROR, FLOAT_ERROR = 4, 1e-2, 1e-4
# An integer result, such as an argmax, can go either way at a near tie.
ELEMENTS_PER_MISMATCH = 1000


@functools.cache
def find_device() -> str:
    if RUN["device"] == "npu" and importlib.util.find_spec("torch_npu"):
        importlib.import_module("torch_npu")
    runtime = getattr(torch, RUN["device"], None)
    if runtime and runtime.is_available():
        tf32 = RUN["precision"] == "tf32", RUN["precision"] != "ieee"
        if RUN["device"] == "npu":
            runtime.matmul.allow_hf32, runtime.conv.allow_hf32 = tf32
        else:
            torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = tf32
        return str(RUN["device"])
    if RUN["language"] != "triton":
        raise unittest.SkipTest(f"a {RUN['language']} kernel needs a device. `kernelopt check` does without")
    if not importlib.util.find_spec("triton"):
        package = "triton-ascend" if RUN["device"] == "npu" else "triton"
        raise ImportError(f"the kernel needs {package}. Install it with pip")
    print("There is no device, so reduced shapes run in Triton's interpreter.", file=sys.stderr)
    os.environ["TRITON_INTERPRET"] = "1"
    cores = dict.fromkeys(("num_vectorcore", "num_aicore", "multiprocessor_count"), EMULATED_CORES)
    utils = types.SimpleNamespace(get_device_properties=lambda device: cores)
    driver = types.SimpleNamespace(utils=utils, get_current_device=lambda: 0, get_benchmarker=lambda: None)
    importlib.import_module("triton").runtime.driver.set_active(driver)
    patch_interpreter(importlib.import_module("triton.runtime.interpreter"))
    return "cpu"


def stand_in_for_other_devices(device: str) -> Any:
    """The reference may name a device that is not here, or call torch_npu's operators."""
    if device == "npu" or not (HERE / "npu_stand_in").is_dir():
        return contextlib.nullcontext()
    with mock.patch.object(sys, "path", [*sys.path, str(HERE)]):
        importlib.import_module("npu_stand_in.module").stand_in_for_npu()
        return importlib.import_module("npu_stand_in.redirect").Redirect(torch.device(device))


def patch_interpreter(interpreter: Any) -> None:
    # The tests of several kernels may run in one process.
    done = vars(interpreter).setdefault("patched_with", set())
    for name, arguments in {
        "interpreted_bfloat16": [],
        "interpreted_library": [RUN["device"] == "npu"],
    }.items():
        if name not in done and (HERE / f"{name}.py").exists():
            load(name).install(*arguments)
            done.add(name)
    if (HERE / "interpreted_cann.py").exists():
        load("interpreted_cann").provide_cann()
    launch, patch = interpreter.GridExecutor.__call__, interpreter._patch_lang_tensor

    def scalars(*bounds: Any) -> Any:
        return map(interpreter._implicit_cvt, range(*bounds))

    def as_compiled(self: Any, *args: Any, **named: Any) -> Any:
        # Triton 3.2 hands options such as `multibuffer` on to the kernel.
        named = {name: value for name, value in named.items() if name in self.arg_names}
        # The compiler makes a scalar of a loop's counter.
        with mock.patch.dict(self.fn.__globals__, range=scalars):
            return launch(self, *args, **named)

    interpreter.GridExecutor.__call__ = as_compiled

    def with_an_index(tensor: Any, *more: Any) -> None:
        patch(tensor, *more)
        # NumPy 2.4 no longer turns an array of one element into an int.
        tensor.__index__ = lambda self: int(self.handle.data.item())
        # Triton 3.2 cannot invert a mask.
        tensor.__invert__ = lambda self, **_: self == 0 if self.dtype.is_bool() else -1 - self

    interpreter._patch_lang_tensor = with_an_index


@functools.cache
def load(name: str) -> Any:
    spec = importlib.util.spec_from_file_location(f"{name}_{Path(__file__).stem}", HERE / f"{name}.py")
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with mock.patch.object(sys, "path", [*sys.path, str(HERE)]):
        spec.loader.exec_module(module)
    return module


def unchecked(kind: Any) -> Any:
    """Reduced shapes may need smaller constructor arguments, which lie outside the kernel's domain."""
    return type(kind.__name__, (kind,), {"forward": kind.forward.__wrapped__})


def random_input(outline: Any) -> Any:
    """For a case that the reference cannot make itself."""
    if not isinstance(outline, dict):
        return list(map(random_input, outline)) if isinstance(outline, list) else outline
    if "fields" in outline:
        return types.SimpleNamespace(**random_input({"items": outline["fields"]}))
    if "items" in outline:
        return {key: random_input(value) for key, value in outline["items"].items()}
    dtype = getattr(torch, outline["dtype"])
    return torch.rand(outline["shape"]).mul(2).to(dtype) if "shape" in outline else dtype


@functools.cache
def reference_cases(reference: Any) -> list[Any]:
    for name in ("get_input_groups", "get_inputs_dyn_list"):
        if RUN["own_inputs"] and hasattr(reference, name):
            return list(getattr(reference, name)())
    return [reference.get_inputs()] if hasattr(reference, "get_inputs") else []


def open_objects(tree: Any) -> None:
    """Lets torch's trees reach the tensors and sizes inside objects."""
    for leaf in tree_flatten(tree)[0]:
        whole = torch.is_tensor(leaf) or callable(leaf) or isinstance(leaf, enum.Enum | dict)
        if hasattr(leaf, "__dict__") and not whole and type(leaf) not in SUPPORTED_NODES:
            register_pytree_node(type(leaf), lambda each: ([vars(each)], each), with_fields)
            open_objects(vars(leaf))


def with_fields(fields: Any, like: Any) -> Any:
    vars(made := copy.copy(like)).update(*fields)
    return made


def resized(inputs: Any, shapes: list[list[int]]) -> Any:
    leaves, structure = tree_flatten(inputs)
    places = [index for index, leaf in enumerate(leaves) if torch.is_tensor(leaf)]
    wanted = dict(zip(places, shapes, strict=True))
    sizes = [pair for index, shape in wanted.items() for pair in zip(leaves[index].shape, shape, strict=True)]
    # A slot counts pages times their size.
    products = [(a * b, c * d) for (a, c), (b, d) in itertools.pairwise(sizes)]
    for index, shape in wanted.items():
        whole, part = leaves[index], leaves[index].detach()[tuple(map(slice, shape))].clone()
        for axis, size in enumerate(shape):
            if size > part.shape[axis]:
                part = part.index_select(axis, torch.randint(part.shape[axis], (size,), device=part.device))
        # Labels have to stay within the dimension that they count, and slots to stay distinct.
        if whole.dtype in (torch.int32, torch.int64) and whole.numel():
            most = whole.max()
            bounds = [new for old, new in sizes if old / 2 <= most < old]
            if bounds := bounds or [new for old, new in products if old / 2 <= most < old]:
                part.fmod_(min(bounds))
                if whole.unique().numel() == whole.numel() and part.numel() <= min(bounds):
                    part.copy_(torch.randperm(min(bounds))[: part.numel()].view(shape))
        leaves[index] = part
    return structure.unflatten(leaves)


def in_checked_mode(model: torch.nn.Module) -> torch.nn.Module:
    model.train(not RUN["eval"])
    for name, mode in RUN["modes"].items():
        dict(model.named_modules()).get(name, model).training = mode
    return model


def results(
    model: torch.nn.Module, inputs: Any, device: str, trained: list[bool], wide: bool = False
) -> list[Any]:
    def moved(leaf: Any) -> Any:
        if not torch.is_tensor(leaf):
            return leaf
        return leaf.to(device, torch.float32 if wide and leaf.dtype in HALVES else leaf.dtype, copy=True)

    model = in_checked_mode(copy.deepcopy(model).to(device))
    model = model.float() if wide and any(weight.dtype in HALVES for weight in model.parameters()) else model
    args, kwargs = inputs = tree_map(moved, tree_map_only(torch.Tensor, torch.Tensor.detach, inputs))
    # For layers that forward builds.
    torch.manual_seed(0)
    if RUN["has_backward"]:
        output = with_gradients(model, inputs, trained)
    else:
        with torch.no_grad(), mock.patch("torch.nn.functional.dropout", lambda x, *_, **__: x):
            output = model(*args, **kwargs)
    return [
        leaf.detach().cpu()
        for leaf in tree_flatten([output, inputs, list(model.buffers())])[0]
        if torch.is_tensor(leaf)
    ]


def with_gradients(model: torch.nn.Module, inputs: Any, trained: list[bool]) -> list[Any]:
    given = itertools.compress(filter(torch.is_tensor, tree_flatten(inputs)[0]), trained)
    leaves = [each.requires_grad_() for each in (*given, *map(model.get_parameter, RUN["trained"]))]
    with load("dropout_masks").SameMasks(0):
        output = list(filter(torch.is_tensor, tree_flatten(model(*inputs[0], **inputs[1]))[0]))
    roots, generator = [each for each in output if each.requires_grad], torch.Generator().manual_seed(0)
    cotangents = [torch.randn(each.shape, generator=generator).bfloat16().to(each) for each in roots]
    return [*output, *torch.autograd.grad(roots, leaves, cotangents, materialize_grads=True)]


def prepared(
    reference: Any, kind: Any, index: int, shapes: Any = None, sizes: Any = ()
) -> tuple[Any, Any, Any]:
    """A case's inputs, the operator and a `kind` with the same weights. `sizes` are for the constructors."""
    given, as_call = reference_cases(reference), load("call_forms").as_call
    inputs = (
        given[index] if index < len(given) else random_input(json.loads(RUN["cases"][index]["arguments"]))
    )
    arguments: Any = getattr(reference, "get_init_inputs", list)() or []
    open_objects([inputs, arguments])
    inputs = as_call(reference.Model.forward, inputs)
    inputs = resized(inputs, shapes) if shapes else inputs
    arguments = as_call(reference.Model.__init__, arguments, constructor=True)
    args, kwargs = tree_map(lambda x: dict(sizes).get(x, x) if type(x) is int else x, arguments)
    getattr(reference, "make_valid", lambda *_, **__: None)(*inputs[0], **inputs[1])
    models = []
    for each in (reference.Model, kind):
        torch.manual_seed(index)
        models.append(each(*args, **kwargs).requires_grad_(False))
    # Weights of all ones or zeros would hide a missing term.
    for weight in models[0].parameters():
        if weight.is_floating_point() and weight.numel() and weight.min() == weight.max():
            weight.add_(torch.rand_like(weight) / 2)
    models[1].load_state_dict(models[0].state_dict())
    return inputs, models[0], models[1]


@contextlib.contextmanager
def set_up() -> Iterator[tuple[str, Any, Any]]:
    """Gives the device, reference.py and kernel.py."""
    device = find_device()
    ranks = (HERE / "stable_order.py").exists()
    ties = load("stable_order").StableOrder() if ranks else contextlib.nullcontext()
    with stand_in_for_other_devices(device), ties:
        yield device, load("reference"), load("kernel")


class KernelTest(unittest.TestCase):
    def test_the_kernel_gives_the_operators_results(self) -> None:
        with set_up() as (device, reference, kernel):
            ran = False
            for index, case in enumerate(RUN["cases"] or [{}] * len(reference_cases(reference))):
                if device != "cpu" or case.get("small_shapes"):
                    shapes = case["small_shapes"] if device == "cpu" else None
                    ran |= self.compare_case(reference, kernel, device, index, shapes)
        if not ran:
            self.skipTest("this operator has no reduced shapes, so it needs a device")

    def compare_case(self, reference: Any, kernel: Any, device: str, index: int, shapes: Any) -> bool:
        """On a CPU the constructor's sizes are reduced too. False if the operator refuses the inputs."""
        small = (
            (unchecked(kernel.ModelNew), index, shapes, RUN["cases"][index]["small_sizes"])
            if device == "cpu"
            else ()
        )
        inputs, original, new = prepared(reference, *(small or (kernel.ModelNew, index, shapes)))
        trained = RUN["cases"][index]["trained"] if RUN["cases"] else []
        try:
            eager = results(original, inputs, device, trained)
        except (IndexError, RuntimeError):
            if not shapes:
                raise
            # Resizing the inputs has broken their structure, such as that of offsets.
            return False
        # PyPTO's own runtime takes a @pl.jit kernel's tensors to the device.
        kernel_device = "cpu" if RUN["language"] == "pypto-pl" else device
        got = results(new, inputs, kernel_device, trained)
        try:
            exact = results(original, inputs, device, trained, wide=True)
        except RuntimeError:
            # The operator names a 16-bit type itself, so it cannot be widened.
            exact = eager
        self.assertEqual([(x.dtype, x.shape) for x in got], [(x.dtype, x.shape) for x in eager])
        tf32 = device != "cpu" and (not RUN["cases"] or RUN["cases"][index]["tf32"])
        for number, tensors in enumerate(zip(got, eager, exact, strict=True), 1):
            self.compare(f"case {index + 1}, tensor {number}", *tensors, tf32=tf32)
        return True

    def compare(self, name: str, got: Any, eager: Any, exact: Any, tf32: bool) -> None:
        if not got.is_floating_point():
            self.assertLessEqual(int((got != eager).sum()), got.numel() // ELEMENTS_PER_MISMATCH, name)
        elif RUN["atol"] is not None or RUN["rtol"] is not None:
            torch.testing.assert_close(
                got, eager, atol=RUN["atol"] or 0, rtol=RUN["rtol"] or 0, equal_nan=True
            )
        elif got.numel():
            # Rounding in eager's own type, or in TF32, relative to each value and to the typical one.
            rounding = max(ULPS * torch.finfo(got.dtype).eps, TF32_ERROR if tf32 else FLOAT_ERROR)
            got, eager, exact = got.float(), eager.float(), exact.float()
            typical = float(exact.nan_to_num(0, 0, 0).abs().mean())
            eager_error = float((eager - exact).nan_to_num(0, 0, 0).abs().max())
            atol, message = rounding * typical + 2 * eager_error, f"{name}: {{}}".format
            torch.testing.assert_close(got, eager, rtol=rounding, atol=atol, equal_nan=True, msg=message)


if __name__ == "__main__":
    unittest.main()
