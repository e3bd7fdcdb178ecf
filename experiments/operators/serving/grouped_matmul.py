"""Multiplies each expert's rows by that expert's weights. The groups' ends are data."""

import torch
from torch import nn

EXPERTS, WIDTH = 8, 4096


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(EXPERTS, width, width, dtype=torch.bfloat16) / 64)

    def forward(self, x, ends):
        groups = x.tensor_split(ends[:-1].tolist())
        return torch.cat([rows @ weight for rows, weight in zip(groups, self.weight, strict=True)])


def case(rows):
    ends = torch.cat([torch.randint(0, rows, (EXPERTS - 1,)).sort().values, torch.full((1,), rows)])
    return [torch.randn(rows, WIDTH, dtype=torch.bfloat16), ends]


def get_input_groups():
    return [case(128), case(20480)]


def get_init_inputs():
    return [WIDTH]
