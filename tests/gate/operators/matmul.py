import torch


class Model(torch.nn.Module):
    def forward(self, a, b):
        return a @ b


def get_inputs():
    return [torch.randn(128, 4096), torch.randn(4096, 128)]


def get_init_inputs():
    return []
