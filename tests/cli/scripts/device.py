"""A program for a device, to run under `kernelopt emulate`. It prints how the named checks ended."""

import json
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from unittest import TestCase

import numpy as np
import torch
import torch_npu
import triton
import triton.language as tl
from torch import nn
from torch.testing import assert_close

ASCEND = sys.argv[1] == "910b"
if ASCEND:
    from triton.language.extra.ascend import libdevice
else:
    from triton.language.extra import libdevice

raises = TestCase().assertRaisesRegex


@triton.jit
def axpy(x_ptr, y_ptr, out_ptr, n, x_stride, BLOCK: tl.constexpr = 16):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at * x_stride, mask=at < n)
    tl.store(out_ptr + at, x + x + tl.load(y_ptr + at, mask=at < n), mask=at < n)


def launched(x, y, out=None, **options):
    out = torch.empty_like(y) if out is None else out
    axpy[lambda meta: (triton.cdiv(len(y), meta["BLOCK"]),)](x, y, out, len(y), x.stride(0), **options)
    return out


def check_devices():
    x = torch.ones(3)
    moved = [x.cuda(), x.npu(), x.to("npu:0"), x.to(torch.device("cuda", 0)), torch.ones(3, device="npu")]
    moved += [nn.LayerNorm(3).npu().weight, nn.LayerNorm(3).to("npu").weight, nn.LayerNorm(3).cuda().weight]
    assert all(each.is_cuda and each.is_npu and torch.equal(each, x) for each in moved)
    torch.cuda.synchronize()
    torch_npu.npu.synchronize()
    with torch.device("npu"):
        assert torch.ones(1).device == x.device


def check_cores():
    found = triton.runtime.driver.active.utils.get_device_properties(0)
    if ASCEND:
        assert (found["num_vectorcore"], found["num_aicore"]) == (40, 20)
    else:
        assert torch.cuda.get_device_properties(0).multi_processor_count == 132


def check_bfloat16():
    x, y = torch.randn(2, 50).bfloat16()
    assert torch.equal(launched(x, y), x + x + y)


@triton.jit
def tanh(x_ptr, out_ptr, PART: tl.constexpr):
    x = libdevice.tanh(tl.load(x_ptr + tl.arange(0, 8)))
    if PART:
        tl.store(out_ptr + tl.arange(0, 4), tl.extract_slice(x, [2], [4], [1]))
    else:
        tl.store(out_ptr + tl.arange(0, 4), tl.sum(x.reshape(2, 4), 0))


def check_libraries():
    x, out = torch.randn(8), torch.empty(4)
    tanh[(1,)](x, out, ASCEND)
    assert_close(out, x.tanh()[2:6] if ASCEND else x.tanh().view(2, 4).sum(0))


def check_launch_options():
    x, y = torch.randn(2, 50)
    options = {"multibuffer": True} if ASCEND else {"num_warps": 8, "num_stages": 2}
    assert_close(launched(x, y, BLOCK=32, **options), 2 * x + y)


@triton.autotune(
    [triton.Config({"BLOCK": size}) for size in (4, 64, 128)],
    key=["n"],
    prune_configs_by={
        "early_config_prune": lambda configs, named, **_: [
            each for each in configs if each.kwargs["BLOCK"] >= named["n"]
        ]
    },
)
@triton.heuristics({"ODD": lambda named: named["n"] % 2})
@triton.jit
def bump(x_ptr, n, BLOCK: tl.constexpr, ODD: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(x_ptr + at, tl.load(x_ptr + at, mask=at < n) + 1 + ODD, mask=at < n)


def check_autotune():
    for n in (3, 50):
        bump[(1,)](x := torch.zeros(n), n)
        assert x.tolist() == [1 + n % 2] * n
    assert bump.best_config.kwargs == {"BLOCK": 64}


def check_bounds():
    with raises(Exception, "out-of-bounds load: element 20 of `x_ptr`"):
        launched(torch.ones(20), torch.ones(40))
    with raises(Exception, "out-of-bounds store: element 0 of `out_ptr`"):
        launched(torch.ones(4), torch.ones(4), torch.empty(0))
    with raises(ValueError, "cannot reach `x_ptr`"):
        launched(torch.ones(4, device="meta"), torch.ones(4))
    assert launched(torch.ones(1), torch.ones(1)).item() == 3


def check_layouts():
    whole, y = torch.randn(101), torch.randn(50)
    for x in (whole[1::2], whole[7].expand(50), whole[:100].view(50, 2).t()[1]):
        assert_close(launched(x, y), 2 * x + y)
    assert launched(torch.empty(0), torch.empty(0)).shape == (0,)
    wanted = torch.cat([whole[:50], 3 * whole[50:100], whole[100:]])
    launched(whole[50:100], whole[50:100], whole[50:100])
    assert_close(whole, wanted)


class Axpy(torch.autograd.Function):
    @staticmethod
    def forward(context, x, y):
        return launched(x, y)

    @staticmethod
    def backward(context, gradient):
        return launched(gradient, torch.zeros(len(gradient))), gradient


def check_autograd():
    x, weight = torch.randn(20, requires_grad=True), nn.Parameter(torch.randn(20))
    product = (x * weight).sum()
    assert not launched(x, weight).requires_grad
    # Autograd would refuse this if the launch had counted as a write to either.
    (product + Axpy.apply(x, weight).sum()).backward()
    assert_close((x.grad, weight.grad), (weight + 2, x + 1))
    before = weight.detach().clone()
    torch.optim.AdamW([weight]).step()
    assert not torch.equal(weight, before)


def check_inference_mode():
    weight = nn.Parameter(torch.randn(20))
    with torch.inference_mode():
        x = torch.randn(20)
        assert_close(launched(x, weight), 2 * x + weight)
    assert_close(launched(x, weight), 2 * x + weight.detach())


def check_threads():
    def work(value):
        x = torch.full((500,), value, device="npu")
        return launched(x, x).unique().tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[3 * value] for value in range(8)]


def check_numpy_keeps_its_settings():
    with np.errstate(all="raise"):
        assert launched(torch.full((4,), 3e38), torch.ones(4)).isinf().all()
    assert np.geterr()["divide"] == "warn"


def check_export():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.LogSigmoid()).cuda(), torch.randn(3, 4)
    program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    assert_close(program.run_decompositions().module()(x[:2]), model(x[:2]))
    assert_close(torch.export.export(model, (x,), strict=True).module()(x), model(x))


def check_compile():
    def plain(x):
        return nn.functional.logsigmoid(x.cuda()) + torch.ones(20, device="cuda")

    def with_kernels(x):
        assert x.is_cuda and x.is_npu
        bump[(1,)](y := x * 0, 20)
        return launched(x.sin(), y) + 1

    x = torch.randn(20, requires_grad=True)
    result = torch.compile(plain, backend="aot_eager", fullgraph=True)(x)
    assert_close(result, plain(x))
    assert_close(*(torch.autograd.grad(each.sum(), x) for each in (result, plain(x))))
    assert_close(torch.compile(with_kernels, backend="aot_eager")(x.detach()), 2 * x.detach().sin() + 2)


def check_inductor():
    x = torch.randn(20)
    assert_close(torch.compile(lambda x: x.cuda().sin() + 1)(x), x.sin() + 1)


def outcome(check):
    try:
        check()
    except Exception:  # noqa: BLE001 - the test shows it
        return traceback.format_exc()
    return "ok"


print(json.dumps({name: outcome(globals()[name]) for name in sys.argv[2:]}))
