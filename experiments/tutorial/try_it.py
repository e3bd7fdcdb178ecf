import torch
from kernel import ModelNew

x = torch.randn(100, 777, dtype=torch.float16)
torch.testing.assert_close(ModelNew()(x), torch.softmax(x * 0.125, dim=-1))
print("It matches torch.")

try:
    ModelNew()(torch.randn(100, 4096, dtype=torch.float16))
except ValueError as error:
    print(f"{type(error).__name__}: {error}")
