import torch


class Model(torch.nn.Module):
    def forward(self, x, factor):
        return x.mul_(factor)


def get_inputs():
    return [torch.randn(4096, 4096, dtype=torch.float16), 0.3]


def get_init_inputs():
    return []
