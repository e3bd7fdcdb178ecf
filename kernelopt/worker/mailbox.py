"""Passes values between the reference worker and a candidate: tensors in shared memory, the rest as JSON."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from kernelopt.errors import CandidateError
from kernelopt.records.execution import Parcel
from kernelopt.worker.trees import Fields, dtype_name, tensors

_ALIGNMENT = 256


def room_for(tree: Any) -> int:
    sizes = (tensor.numel() * tensor.element_size() for tensor in tensors(tree))
    return sum(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)


class Mailbox:
    """With no memory it passes shapes alone, and unpacks to meta tensors."""

    def __init__(self, memory: torch.Tensor | None = None, address: Any = None) -> None:
        self.memory, self.address, self._used = memory, address, 0

    @classmethod
    def create(cls, size: int, device: torch.device) -> "Mailbox":
        if device.type == "cuda":
            memory = torch.empty(size, dtype=torch.uint8, device=device)
            handle = memory.untyped_storage()._share_cuda_()
            parts = [{"hex": part.hex()} if isinstance(part, bytes) else part for part in handle]
            return cls(memory, {"cuda": parts})
        path = Path(os.environ["KERNELOPT_MAIL"]) / f"{os.getpid()}-{size}"
        with path.open("wb") as file:
            file.truncate(size)
        return cls.open({"file": str(path), "size": size})

    @classmethod
    def open(cls, address: Any) -> "Mailbox":
        if address is None:
            return cls()
        if "file" in address:
            memory = torch.from_file(address["file"], shared=True, size=address["size"], dtype=torch.uint8)
            return cls(memory, address)
        torch.cuda.init()
        handle = [bytes.fromhex(part["hex"]) if isinstance(part, dict) else part for part in address["cuda"]]
        storage = torch.UntypedStorage._new_shared_cuda(*handle)
        return cls(torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage), address)

    def close(self) -> None:
        """For its maker, once the candidate has ended. torch would wait for ever for that to let go."""
        if self.address and "cuda" in self.address:
            counter, offset = self.address["cuda"][4:6]
            torch.UntypedStorage._release_ipc_counter_cuda(bytes.fromhex(counter["hex"]), offset)
        self.memory = self.address = None

    @property
    def size(self) -> int:
        return 0 if self.memory is None else self.memory.numel()

    def pack(self, **values: Any) -> Parcel:
        self._used = 0
        parcel = {"address": self.address, "values": {key: self._pack(item) for key, item in values.items()}}
        if self.memory is not None and self.memory.is_cuda:
            torch.cuda.synchronize()
        return parcel

    def unpack(self, parcel: Parcel) -> dict[str, Any]:
        """The tensors are views of the mailbox, which the next `pack` overwrites."""
        try:
            return {key: self._unpack(item) for key, item in parcel["values"].items()}
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise CandidateError(f"its results could not be read: {error}") from None

    def _pack(self, value: Any) -> Any:
        if type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided:
            offset, room = self._used, room_for(value)
            fits = self.memory is not None and offset + room <= self.size and not value.is_meta
            packed = {
                "tensor": dtype_name(value.dtype),
                "shape": list(value.shape),
                "at": offset if fits else None,
            }
            if fits:
                self._used += room
                self._unpack(packed).copy_(value.detach())
            return packed
        if isinstance(value, Mapping):
            return {"dict": [[self._pack(key), self._pack(item)] for key, item in value.items()]}
        if isinstance(value, tuple | list):
            return {"tuple" if isinstance(value, tuple) else "list": [self._pack(item) for item in value]}
        if isinstance(value, Fields):
            return {"object": value.pickled.hex(), "fields": self._pack(vars(value))}
        if isinstance(value, torch.dtype):
            return {"dtype": dtype_name(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        return {"other": type(value).__name__}

    def _unpack(self, packed: Any) -> Any:
        match packed:
            case {"tensor": name, "shape": shape, "at": offset}:
                blank = torch.empty(shape, dtype=getattr(torch, name), device="meta")
                if offset is None or self.memory is None:
                    return blank
                return self.memory[offset : offset + blank.nbytes].view(blank.dtype).view(shape)
            case {"dict": items}:
                return {self._unpack(key): self._unpack(item) for key, item in items}
            case {"tuple": items}:
                return tuple(map(self._unpack, items))
            case {"list": items}:
                return list(map(self._unpack, items))
            case {"object": pickled, "fields": fields}:
                # Nothing is unpickled here, since it may come from a candidate.
                return Fields(bytes.fromhex(pickled), self._unpack(fields))
            case {"dtype": name}:
                return getattr(torch, name)
            case {"other": name}:
                return Opaque(str(name))
        return packed


class Opaque:
    """Stands for a value that cannot cross between processes."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __repr__(self) -> str:
        return f"of type {self.kind}"
