"""SwiGLU and int8 for each row, between an MoE layer's matmuls. Rows past the experts' counts give zero."""

import torch
from torch import nn
from torch.nn import functional

EXPERTS = 12


class Model(nn.Module):
    def forward(self, gate_up, counts):
        gate, up = gate_up.float().chunk(2, dim=-1)
        used = torch.arange(len(gate_up), device=gate_up.device) < counts.sum()
        hidden = torch.where(used.unsqueeze(1), functional.silu(gate) * up, 0.0)
        scale = hidden.abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
        return (hidden / scale).round().to(torch.int8), scale.squeeze(-1)


def case(tokens):
    rows = 8 * tokens
    return [torch.randn(rows, 2 * 2048, dtype=torch.bfloat16), torch.randint(0, rows, (EXPERTS,)) // 8]


def get_input_groups():
    return [case(16), case(4099)]
