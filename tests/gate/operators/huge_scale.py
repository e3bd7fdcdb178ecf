import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2


def get_inputs():
    return [torch.randn(33 * 1024, 65536, dtype=torch.float16)]


def get_init_inputs():
    return []
