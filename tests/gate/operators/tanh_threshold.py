import torch


class Model(torch.nn.Module):
    def forward(self, x):
        squashed = torch.tanh(x)
        return squashed, squashed > 0.5, (squashed * 100).round().to(torch.int32)


def get_inputs():
    return [torch.randn(4096, 4096)]


def get_init_inputs():
    return []
