"""Takes the place of TileLang beside the stand-in for torch_npu. Its one kernel adds two tensors.

The launcher has the outline of TileLang's: it allocates the result, and then calls its library.
"""

from types import SimpleNamespace

import torch
from torch_npu import one_kernel

__version__ = "0.0"
PassConfigKey = SimpleNamespace(TL_ASCEND_AUTO_SYNC="tl.ascend_auto_sync")


def add(x, y, out):
    with one_kernel("main_kernel_mix_aiv", (x, y, out)):
        torch.add(x, y, out=out)


class JITKernel:
    def __init__(self):
        self.prim_func = SimpleNamespace(attrs={"global_symbol": "main"})
        self.adapter = SimpleNamespace(lib=SimpleNamespace(call=add))

    def __call__(self, x, y):
        out = torch.empty(*x.shape, dtype=x.dtype, device=x.device)
        self.adapter.lib.call(x, y, out)
        return out
