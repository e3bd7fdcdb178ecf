"""An exported kernel on the stand-in's NPU, where a launch fails on a tensor in a private layout."""

import sys

import torch
import torch_npu

sys.path.insert(0, sys.argv[1])
import kernel

NZ = 29
torch.npu.config.allow_internal_format = True
torch.npu.set_compile_mode(jit_compile=False)
torch.set_grad_enabled(False)
new = kernel.ModelNew().npu()
x = torch.ones(2, 16, 10, 10).half().npu()
assert torch_npu.get_npu_format(new.conv(x)) != torch_npu.get_npu_format(x), "the library keeps the layout"
new.gain = torch.nn.Parameter(torch_npu.npu_format_cast(new.gain.data, NZ))
total = torch_npu.empty_with_format((2, 32, 8, 8), dtype=torch.half, device="npu", acl_format=NZ)
assert new(x, total) is total
assert [torch_npu.get_npu_format(each) for each in (total, new.gain)] == [NZ, NZ]
