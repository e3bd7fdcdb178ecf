"""Cases that are data: JSON Lines beside the operator, and saved tensors."""

import inspect
import json
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kernelopt.errors import BadInput
from kernelopt.runtime.call_forms import split
from kernelopt.worker.calling import as_arguments

_SAVED_TYPES = {
    **{"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16},
    **{"I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8},
    **{"U8": torch.uint8, "BOOL": torch.bool},
}
_LARGEST_BYTES = 32 << 20


def json_cases(path: Path, forward: Callable[..., Any]) -> list[list[Any]]:
    """One case to a line. One JSON array of cases is read too."""
    if path.stat().st_size > _LARGEST_BYTES:
        raise BadInput(f"{path} is larger than {_LARGEST_BYTES >> 20} MiB, the limit for a file of cases")
    cases = []
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data)).strip()
        while text:
            decoded, end = json.JSONDecoder().raw_decode(text)
            text = text[end:].lstrip()
            for case in decoded if isinstance(decoded, list) else [decoded]:
                named = [(argument.get("name"), _value(argument)) for argument in case["inputs"]]
                cases.append(_in_order(forward, named))
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else getattr(error, "msg", error)
        raise BadInput(f"{path}, case {len(cases) + 1}: {problem}") from None
    return cases


def saved_case(path: Path, forward: Callable[..., Any], template: list[Any]) -> list[Any]:
    """A safetensors file, with forward's tensor arguments by name. Other arguments are as in `template`."""
    try:
        saved = _read_safetensors(path)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError, struct.error) as error:
        raise BadInput(f"{path} is not a safetensors file that can be read ({error!r})") from None
    names = list(inspect.signature(forward).parameters)[1:]
    args, kwargs = split(template)
    given = dict(zip(names, args, strict=False)) | kwargs
    others = {name: value for name, value in given.items() if not torch.is_tensor(value)}
    if missing := [name for name in given if name not in saved and name not in others]:
        raise BadInput(f"{path} has no tensor named {missing[0]}; it has {', '.join(saved) or 'none'}")
    if extra := [name for name in saved if name not in names]:
        raise BadInput(f"{path} has a tensor named {extra[0]}, but the arguments are {', '.join(names)}")
    try:
        return _in_order(forward, list((others | saved).items()))
    except TypeError as error:
        raise BadInput(f"{path}: {error}") from None


def _in_order(forward: Callable[..., Any], named: list[tuple[str | None, Any]]) -> list[Any]:
    """By name where the names are forward's, because an optional argument may be left out."""
    signature = inspect.signature(forward)
    if not all(name in signature.parameters for name, _ in named):
        return [value for _, value in named]
    return as_arguments(forward, dict(named))


def _value(given: dict[str, Any]) -> Any:
    if given["type"] == "tensor":
        return None if given["shape"] is None else _tensor(given, given["shape"])
    if given["type"] == "tensor_list":
        return [_tensor(given, shape) for shape in given["shapes"]]
    if given["type"] != "attr":
        raise ValueError(f"type {given['type']!r} is not tensor, tensor_list or attr")
    value = given["value"]
    return tuple(value) if given.get("dtype") == "tuple" and isinstance(value, list) else value


def _tensor(given: dict[str, Any], shape: list[int]) -> torch.Tensor:
    dtype = getattr(torch, str(given["dtype"]).removeprefix("torch."), None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"unknown dtype {given['dtype']!r}")
    bounds = given.get("range")
    if dtype.is_floating_point and bounds:
        return torch.empty(shape, dtype=dtype).uniform_(*bounds)
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype)
    # With no range, 0 and 1 are valid whether it is an index, a count or a mask.
    low, high = bounds or (0, 1)
    return torch.randint(low, high + 1, shape, dtype=dtype)


def _read_safetensors(path: Path) -> dict[str, torch.Tensor]:
    """The format is a length, a JSON header and raw bytes. A vendor's environment may lack the library."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(min(length, _LARGEST_BYTES)))
    data = torch.from_numpy(np.memmap(path, np.uint8, mode="c", offset=8 + length))
    header.pop("__metadata__", None)
    saved = {}
    for name, entry in header.items():
        buffer = data[slice(*entry["data_offsets"])].numpy()
        saved[name] = torch.frombuffer(buffer, dtype=_SAVED_TYPES[entry["dtype"]]).view(entry["shape"])
    return saved
