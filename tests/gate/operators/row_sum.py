import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.sum(dim=-1)


def get_inputs():
    return [torch.rand(64, 100_000)]


def get_init_inputs():
    return []
