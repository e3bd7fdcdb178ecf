"""Finds each token's slot in a paged cache, from its request's block table and its position."""

import torch
from torch import nn

PAGES, PAGE_SIZE, PAGES_EACH = 5000, 128, 64


class Model(nn.Module):
    def forward(self, positions, ends, block_table):
        tokens = torch.arange(len(positions), device=positions.device)
        requests = torch.searchsorted(ends, tokens, right=True)
        return block_table[requests, positions // PAGE_SIZE].long() * PAGE_SIZE + positions % PAGE_SIZE


def case(requests, tokens):
    ends = torch.linspace(0, tokens, requests + 1)[1:].long()
    table = torch.randint(0, PAGES, (requests, PAGES_EACH), dtype=torch.int32)
    return [torch.randint(0, PAGES_EACH * PAGE_SIZE, (tokens,)), ends, table]


def get_input_groups():
    return [case(16, 16), case(5, 4099)]
