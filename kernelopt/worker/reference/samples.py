"""Makes a sample's inputs by running the file's own `get_inputs()` with other sizes and values.

That keeps what meta tensors lose: the bounds of labels, and the structure of masks and symmetric matrices.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernelopt.errors import BadInput
from kernelopt.records.operator import Case, Sample, Values, shrunk
from kernelopt.worker.reference.operator_file import OperatorFile
from kernelopt.worker.trees import map_leaves, map_tensors, tensors

Shape = tuple[int, ...]

# Large enough to overflow exp(), and small enough for an epsilon to matter.
_SCALES = {"signed": 1.0, "large": 60.0, "small": 1e-3}
_RANDOM = {"rand", "randn", "rand_like", "randn_like", "uniform_", "normal_"}
_SIZES_FIRST = {"rand", "randn", "zeros", "ones", "empty"}
_SIZES_AFTER_SELF = {"view", "reshape", "expand", "repeat"}
_COUNTS = {"arange", "eye", "randperm"}


class _Replay(TorchFunctionMode):
    def __init__(self, pairs: list[tuple[Shape, Shape]], values: Values) -> None:
        """`pairs` of real and wanted shapes; the earlier wins where two disagree."""
        super().__init__()
        self._values = values
        self._shapes = dict(reversed(pairs))
        each_size = [pair for real, wanted in pairs for pair in zip(real, wanted, strict=True)]
        self._sizes = dict(reversed(each_size))
        # A bound may belong to any dimension of its size, so only the smallest is sure to be valid.
        self._bounds = {real: min(real, wanted) for real, wanted in sorted(each_size, reverse=True)}
        self._most = 8 * max(math.prod(wanted) for _, wanted in pairs) + (1 << 24)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if "size" in kwargs:
            kwargs["size"] = self._shape(kwargs["size"])
        if name in _SIZES_FIRST and args:
            args = (self._shape(args),)
        elif name in _SIZES_AFTER_SELF and len(args) > 1 and not isinstance(args[1], torch.dtype):
            args = (args[0], self._shape(args[1:]))
        elif name in _COUNTS:
            args = tuple(self._sizes.get(arg, arg) if type(arg) is int else arg for arg in args)
        elif name in ("full", "normal", "randint"):
            args = tuple(self._shape(arg) if isinstance(arg, tuple | list) else arg for arg in args)
        if name == "randint":
            args = tuple(map(self._bound, args))
            kwargs = {key: self._bound(value) for key, value in kwargs.items()}
        result = func(*args, **kwargs)
        if name in _RANDOM and self._values != "given" and result.is_floating_point():
            result.normal_(0.0, _SCALES[self._values])
        return result

    def _bound(self, value: Any) -> Any:
        return self._bounds.get(value, value) if type(value) is int else value

    def _shape(self, sizes: Any) -> Shape:
        real = tuple(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes)
        shape = self._shapes.get(real) or tuple(self._sizes.get(size, size) for size in real)
        if math.prod(shape) > self._most:
            raise ValueError(f"a tensor of shape {shape} does not follow the reduced sizes")
        return shape


def make_inputs(file: OperatorFile, case: Case, sample: Sample, seed: int) -> list[Any]:
    inputs = _replay(file, case, sample, "given", seed)
    if sample.values != "given":
        # Indices and masks stay as the file makes them.
        others = iter(tensors(_replay(file, case, sample, sample.values, seed)))
        inputs = map_tensors(lambda tensor: (tensor, next(others))[tensor.is_floating_point()], inputs)
    fixed = {dim.size for kind in case.inputs for dim in kind.dims if dim.symbol.isdigit()}
    inputs = map_leaves(lambda x: shrunk(x, sample.shrink) if type(x) is int and x in fixed else x, inputs)
    return list(map_tensors(lambda tensor: tensor.detach().to(file.device).contiguous(), inputs))


def _replay(file: OperatorFile, case: Case, sample: Sample, values: Values, seed: int) -> list[Any]:
    pairs = [(kind.shape, wanted) for kind, wanted in zip(case.inputs, sample.shapes, strict=True)]
    # Sizes of weights matter too: token ids must stay inside a table that has shrunk.
    weights = [(kind.shape, tuple(shrunk(n, sample.shrink) for n in kind.shape)) for kind in case.weights]
    chosen: list[torch.Tensor] = []
    inputs: list[Any] = []
    for index, (_, wanted) in enumerate(pairs):
        # Two inputs of one real shape may want different ones, and then each needs a replay of its own.
        if not inputs or tensors(inputs)[index].shape != wanted:
            torch.manual_seed(seed + index)
            with _Replay([pairs[index], *pairs, *weights], values):
                inputs = file.inputs(sample.case)
        tensor = tensors(inputs)[index]
        if tensor.dim() == len(wanted):
            tensor = tensor[tuple(slice(size) for size in wanted)]
        if tensor.shape != wanted:
            raise BadInput(f"{file.path}: get_inputs() cannot make a tensor of shape {list(wanted)}")
        chosen.append(tensor)
    rest = iter(chosen)
    return list(map_tensors(lambda _: next(rest), inputs))


def randomise_state(model: torch.nn.Module) -> None:
    """Weights that start as all ones or all zeros would hide a missing term."""
    for tensor in tensors(model.state_dict()):
        if tensor.is_floating_point() and tensor.numel() and tensor.min() == tensor.max():
            if tensor.max() == 0:
                tensor.normal_(0.0, 0.5)
            else:
                tensor.mul_(torch.empty_like(tensor).uniform_(0.5, 1.5))
