"""Multiplies each expert's rows by that expert's weights. The groups' ends are data."""

import torch
import torch_npu
from torch import nn

EXPERTS, WIDTH = 8, 4096


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(EXPERTS, width, width, dtype=torch.bfloat16) / 64)

    def forward(self, x, ends):
        return torch_npu.npu_grouped_matmul([x], [self.weight], group_list=ends, split_item=2, group_type=0)[
            0
        ]


def case(rows):
    ends = torch.cat([torch.randint(0, rows, (EXPERTS - 1,)).sort().values, torch.full((1,), rows)])
    return [torch.randn(rows, WIDTH, dtype=torch.bfloat16), ends]


def get_input_groups():
    return [case(128), case(20480)]


def get_init_inputs():
    return [WIDTH]
