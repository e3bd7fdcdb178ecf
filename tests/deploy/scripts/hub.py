"""Loads a package through Hugging Face's `kernels`. Its argument is the package's folder."""

import sys
from pathlib import Path

import kernels
import torch


@kernels.use_kernel_forward_from_hub("Norm")
class Norm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(576).bfloat16(), requires_grad=False)

    def forward(self, x):
        return self.gain * (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-5)).to(
            x.dtype
        )


folder, norm, x = Path(sys.argv[1]).absolute(), Norm(), torch.randn(2, 3, 576).bfloat16()
loaded, wanted = kernels.get_local_kernel(folder), norm(x)
torch.testing.assert_close(loaded.ops.rms_norm(x[0], norm.gain, 1e-5), wanted[0])
layer = kernels.LocalLayerRepository(repo_path=folder, layer_name="RmsNorm")
with kernels.use_kernel_mapping({"Norm": {"cpu": layer}}):
    kernels.kernelize(norm, mode=kernels.Mode.INFERENCE, device="cpu", use_fallback=False)
torch.testing.assert_close(norm(x), wanted)
assert loaded.report(norm)[0]["kernel_calls"] == 1
