import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.relu(x + y)


def get_inputs():
    return [torch.rand(384, 512), torch.rand(384, 512)]


def get_init_inputs():
    return []
