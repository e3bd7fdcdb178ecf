"""The vendor's fused operators, and the ways in which one may stand for a whole operator."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from kernelopt.errors import CandidateError
from kernelopt.worker.calling import invoke
from kernelopt.worker.npu_stand_in.module import DEFINITIONS
from kernelopt.worker.npu_stand_in.options import is_meaningless
from kernelopt.worker.trees import leaves, map_tensors, tensors

Form = Callable[[Any, list[torch.Tensor]], Any]
"""From torch_npu, and the tensors among the arguments, to the results."""
_EPSILON = 1e-6
# With this mode the causal mask is a fixed square, whatever the length.
_CAUSAL_MODE, _MASK_SIDE = 2, 2048
# The relative error within which two results count as the same thing.
_AGREEMENT = 0.02


def forms(inputs: list[Any], weights: list[torch.Tensor]) -> Iterator[tuple[str, Form]]:
    """Those that the shapes allow. Only the results can tell which is right."""
    given = tensors(inputs)
    wide = [index for index, tensor in enumerate(given) if tensor.dim() > 1 and tensor.is_floating_point()]
    gains = [tensor for tensor in (*given, *weights) if tensor.dim() == 1]
    if not wide or len(wide) + len(gains) != len(given) + len(weights):
        return
    first = given[wide[0]]
    if len(gains) == 1 and gains[0].shape == first.shape[-1:]:
        gain = gains[0].to(first.dtype)
        if len(wide) == 1:
            yield "npu_rms_norm", lambda npu, x: npu.npu_rms_norm(x[wide[0]], gain, _EPSILON)[0]
        if len(wide) == 2 and given[wide[1]].shape == first.shape:
            for kept in ([0], [0, 2], [2, 0]):
                yield "npu_add_rms_norm", _add_rms_norm(wide, gain, kept)
    if not gains and len(wide) == 1 and first.shape[-1] % 2 == 0:
        yield "npu_swiglu", lambda npu, x: npu.npu_swiglu(x[0], dim=-1)
    if not gains and len(wide) == 3 and {tensor.dim() for tensor in given} in ({3}, {4}):
        yield from (("npu_fusion_attention", _attention(causal)) for causal in (False, True))


def matching(model: torch.nn.Module, inputs: list[Any]) -> list[str]:
    """By their definitions, so with no device."""
    possible = list(forms(inputs, tensors(model.state_dict())))
    wanted = invoke(model, map_tensors(torch.clone, inputs)) if possible else None
    names = []
    for name, form in possible:
        with suppress(RuntimeError):
            if agrees(form(SimpleNamespace(**DEFINITIONS), tensors(inputs)), wanted):
                names.append(name)
    return list(dict.fromkeys(names))


def agrees(got: Any, wanted: Any) -> bool:
    """Whether a baseline computes the same thing. Its precision is its own affair."""
    ours, theirs = tensors(got), tensors(wanted)
    if [tensor.shape for tensor in ours] != [tensor.shape for tensor in theirs]:
        return False
    pairs = zip(map(_finite, ours), map(_finite, theirs), strict=True)
    return all((result - expected).norm() <= _AGREEMENT * expected.norm() for result, expected in pairs)


def _finite(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float().nan_to_num(0.0, 0.0, 0.0)


def _add_rms_norm(places: list[int], gain: torch.Tensor, kept: list[int]) -> Form:
    def form(npu: Any, x: list[torch.Tensor]) -> Any:
        results = npu.npu_add_rms_norm(x[places[0]], x[places[1]], gain, _EPSILON)
        return [results[index] for index in kept]

    return form


def _attention(causal: bool) -> Form:
    def form(npu: Any, x: list[torch.Tensor]) -> Any:
        query, key, value = (tensor if tensor.dim() == 4 else tensor.unsqueeze(1) for tensor in x)
        masking = {"atten_mask": _causal_mask(query.device), "sparse_mode": _CAUSAL_MODE} if causal else {}
        heads, scale = query.shape[1], query.shape[-1] ** -0.5
        result = npu.npu_fusion_attention(query, key, value, heads, "BNSD", scale=scale, **masking)[0]
        return result if x[0].dim() == 4 else result.squeeze(1)

    return form


@cache
def _causal_mask(device: torch.device) -> torch.Tensor:
    return torch.ones(_MASK_SIDE, _MASK_SIDE, dtype=torch.bool, device="cpu").triu(1).to(device)


@contextmanager
def held_to_definitions(npu: Any) -> Iterator[None]:
    """The reference runs our definitions on a CPU, so each call of a real operator has to agree with them."""

    def checked(name: str, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        ours, named = map_tensors(lambda tensor: tensor.to("cpu", copy=True), (args, kwargs))
        result = real(*args, **kwargs)
        got = dict(leaves(result))
        for place, wanted in leaves(DEFINITIONS[name](*ours, **named)):
            if (
                torch.is_tensor(wanted)
                and not is_meaningless(wanted)
                and not agrees(got[place].cpu(), wanted)
            ):
                raise CandidateError(
                    f"torch_npu.{name}(...){place} differs from kernelopt's definition of it"
                )
        return result

    with ExitStack() as stack:
        for owner, name in itertools.product((npu, torch.ops.npu), DEFINITIONS):
            if real := getattr(owner, name, None):
                stand_in = partial(checked, name, real)
                vars(stand_in)["default"] = stand_in
                stack.enter_context(mock.patch.object(owner, name, stand_in))
        yield
