"""Where torch_npu is imported, a Triton launch runs in the interpreter, on the stand-in device's memory.

With ASCEND_STAND_IN_DRIVER set, Triton-Ascend first compiles the kernel and builds and calls its launcher.
"""

import ctypes
import importlib.abc
import importlib.machinery
import os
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


def interpret(kernel, grid, args, kwargs):
    import torch
    from torch.utils._python_dispatch import _disable_current_modes
    from triton.runtime.interpreter import GridExecutor

    torch.npu.synchronize()
    if "flush" not in kernel.fn.__name__:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            named = {name: on_the_host(value) for name, value in kwargs.items() if name in kernel.arg_names}
            GridExecutor(kernel.fn, kernel.arg_names, grid)(*map(on_the_host, args), **named)


def launch(kernel, *args, grid, warmup, **kwargs):
    if not warmup:
        interpret(kernel, grid, args, kwargs)
        ctypes.CDLL("libascendcl.so").note_kernel(kernel.fn.__name__.encode())


def interpret_launches():
    from triton.runtime import JITFunction, driver

    from kernelopt.languages.triton.worker.emulation import language
    from kernelopt.languages.triton.worker.offline import OfflineDriver
    from kernelopt.records.target import Target

    language.install(True)
    driver.set_active(OfflineDriver(Target("", "ascend", "", "", 40, 0, {}, {}, 0, 20)))
    JITFunction.run, JITFunction.__call__ = launch, lambda self, *args, **kwargs: self.fn(*args, **kwargs)


def interpret_after_the_driver():
    import triton.language as tl
    from triton.runtime import JITFunction

    from kernelopt.languages.triton.worker.emulation import language

    semantic = importlib.import_module("triton.triton_patch.language.semantic")

    def snapshot():
        return {owner: dict(vars(owner)) for owner in (tl, tl.core, tl.math, semantic, tl.tensor)}

    def switch_to(state):
        for owner, names in state.items():
            for name in vars(owner).keys() - names.keys():
                delattr(owner, name)
            for name, value in names.items():
                if vars(owner).get(name) is not value:
                    setattr(owner, name, value)

    # The interpreter rewrites the language, which the compiler needs as it was.
    compiling, run = snapshot(), JITFunction.run
    language.install(True)
    interpreting = snapshot()
    switch_to(compiling)

    def launch_twice(kernel, *args, grid, warmup, **kwargs):
        compiled = run(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        if not warmup:
            switch_to(interpreting)
            interpret(kernel, grid, args, kwargs)
            switch_to(compiling)
        return compiled

    JITFunction.run = launch_twice


class AfterTorchNpu(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != "torch_npu" or not (spec := importlib.machinery.PathFinder.find_spec(name)):
            return None
        run = spec.loader.exec_module

        def exec_module(module):
            run(module)
            # Only asking which devices there are needs no Triton.
            if importlib.machinery.PathFinder.find_spec("triton"):
                with_driver = "ASCEND_STAND_IN_DRIVER" in os.environ
                (interpret_after_the_driver if with_driver else interpret_launches)()

        spec.loader.exec_module = exec_module
        return spec


sys.meta_path.insert(0, AfterTorchNpu())
