from liger_kernel.transformers import functional
from torch import nn


class Model(nn.Module):
    def forward(self, gate, up):
        return functional.liger_swiglu(gate, up)
