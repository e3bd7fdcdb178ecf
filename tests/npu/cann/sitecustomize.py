"""Where torch_npu is imported, a Triton launch runs in the interpreter, on the stand-in device's memory."""

import ctypes
import importlib.abc
import importlib.machinery
import sys

BASE_FORMATS = (0, 1, 2, 30)


def on_the_host(value):
    import torch
    import torch_npu

    if not (torch.is_tensor(value) and value.device.type == "npu"):
        return value
    assert torch_npu.get_npu_format(value) in BASE_FORMATS, "a kernel would read a private layout"
    storage = value.untyped_storage()
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    flat = torch.frombuffer(memory, dtype=torch.uint8) if len(memory) else torch.empty(0, dtype=torch.uint8)
    return flat.view(value.dtype).as_strided(value.shape, value.stride(), value.storage_offset())


def launch(kernel, *args, grid, warmup, **kwargs):
    import torch
    from torch.utils._python_dispatch import _disable_current_modes
    from triton.runtime.interpreter import GridExecutor

    if warmup:
        return
    torch.npu.synchronize()
    if "flush" not in kernel.fn.__name__:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            named = {name: on_the_host(value) for name, value in kwargs.items() if name in kernel.arg_names}
            GridExecutor(kernel.fn, kernel.arg_names, grid)(*map(on_the_host, args), **named)
    ctypes.CDLL("libascendcl.so").note_kernel(kernel.fn.__name__.encode())


def interpret_launches():
    from triton.runtime import JITFunction, driver

    from kernelopt.languages.triton.worker.emulation import language
    from kernelopt.languages.triton.worker.offline import OfflineDriver
    from kernelopt.records.target import Target

    language.install(True)
    driver.set_active(OfflineDriver(Target("", "ascend", "", "", 40, 0, {}, {}, 0, 20)))
    JITFunction.run, JITFunction.__call__ = launch, lambda self, *args, **kwargs: self.fn(*args, **kwargs)


class AfterTorchNpu(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != "torch_npu" or not (spec := importlib.machinery.PathFinder.find_spec(name)):
            return None
        run = spec.loader.exec_module

        def exec_module(module):
            run(module)
            # Only asking which devices there are needs no Triton.
            if importlib.machinery.PathFinder.find_spec("triton"):
                interpret_launches()

        spec.loader.exec_module = exec_module
        return spec


sys.meta_path.insert(0, AfterTorchNpu())
