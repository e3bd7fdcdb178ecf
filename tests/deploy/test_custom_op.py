"""An exported kernel is a custom operator, which torch.compile, torch.export and opcheck take."""

import textwrap
from pathlib import Path

import pytest

import kernelopt
from support import (
    HONEST,
    OPERATORS,
    cli_json,
    cli_process,
    present_device,
    python_with_triton,
    write_operator,
)

SCRIPT = Path(__file__).parent / "scripts/custom_op.py"
NORM = "x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps) * self.weight"
CASES = {
    "a_norm": (
        (NORM, "randn(24, 64)", "x", "self.weight, self.eps = nn.Parameter(torch.ones(sizes)), 1e-5", "64"),
        """
        schema = check_all(lambda tokens: [torch.randn(tokens, 64)], "inductor")
        assert schema == "Tensor x, Tensor weight, float eps) -> Tensor", schema
        (eager, new), x = built(), torch.randn(5, 64)
        raises("x.shape[1] == 64", kernel.WRAPPER.ops[0], x[:, :32], new.weight.detach(), 1e-5)
        torch.testing.assert_close(kernel.rms(x, new.weight, 1e-5), eager(x))
        with torch.autocast("cpu"):
            assert same(eager, new, [x]).dtype == torch.float32
        # With gradients on, it still compiles, and backward() still raises.
        compiled = torch.compile(new, fullgraph=True, backend="aot_eager")
        raises("forward only", same(eager, new, [x], compiled).sum().backward)
        with torch.no_grad():
            program = torch.export.export(new, (x,), dynamic_shapes=[{0: torch.export.Dim("n", max=999)}])
            same(eager, new, [torch.randn(9, 64)], program.module())
            same(eager, new, [torch.randn(9, 64)], torch.jit.trace(new, x, check_trace=False))
        """,
    ),
    "a_cache_write": (
        (
            "cache[meta['slots']] = x * scale\n"
            "{'cache': cache, 'sum': x.sum(-1), 'half': x[:, ::2], 'no': None}",
            "randn(20, 16), randn(50, 16), {'slots': torch.randperm(50)[:20]}, 0.5",
            "x, cache, meta, scale, unused=None",
        ),
        """
        def inputs(tokens):
            return [torch.randn(tokens, 16), torch.randn(60, 16), {"slots": torch.randperm(60)[:tokens]}, 0.5]

        schema = check_all(inputs)
        assert schema == "Tensor x, Tensor(a1!) cache, Tensor meta_slots, float scale) -> (Tensor, Tensor)"
        given = inputs(4)
        compiled = torch.compile(built()[1], fullgraph=True, backend="aot_eager")
        assert compiled(*given)["cache"] is given[1]
        given[2]["slots"][0] = 60
        raises("index out of range", compiled, *given)
        """,
    ),
    "running_statistics": (
        ("self.norm(x).relu()", "randn(24, 8, 6)", "x", "self.norm = nn.BatchNorm1d(*sizes)", "8"),
        """
        schema = check_all(lambda tokens: [torch.randn(tokens, 8, 6)])
        assert "!) norm_running_mean" in schema and "Tensor norm_weight" in schema, schema
        """,
    ),
    "a_buffer_that_is_not_saved": (
        (
            "(x * self.ramp).softmax(self.dim)",
            "randn(24, 32)",
            "x",
            "self.dim = -1; self.register_buffer('ramp', torch.arange(32.0) / 9, persistent=False)",
        ),
        "assert check_all(lambda tokens: [torch.randn(tokens, 32)]) == 'Tensor x, int module) -> Tensor'",
    ),
    "a_mask_and_a_branch": (
        (
            "x[keep] * 2 if len(x) < 900 else x[keep].sum(0, keepdim=True)",
            "randn(24, 8), rand(24) > 0.5",
            "x, keep",
        ),
        """
        torch._dynamo.config.capture_dynamic_output_shape_ops = True
        check_all(lambda tokens: [torch.randn(tokens, 8), torch.arange(tokens) % 3 < 2])
        """,
    ),
    "a_product": (
        ("F.gelu(self.linear(x))", "randn(24, 64)", "x", "self.linear = nn.Linear(*sizes)", "64, 32"),
        """
        with torch.autocast("cpu"):
            raises("autocast to be off", built()[1], torch.randn(5, 64))
        ((op, (x, *rest)),) = operator_calls(built()[1], [torch.randn(5, 64)])
        for call in (op, torch.compile(op, backend="aot_eager", fullgraph=True)):
            raises("forward only", call, x.clone().requires_grad_(), *rest)
        """,
    ),
}


def emulated(result, target, checks):
    assert result.status == "passed", result.message
    done = cli_process(
        "emulate", "--target", target, SCRIPT, Path(result.kernel).parent, textwrap.dedent(checks)
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_it_is_a_custom_operator(name):
    (operator, checks), target = CASES[name], ("910b", "h100")[list(CASES).index(name) % 2]
    path = write_operator(Path("rms.py"), *operator)
    emulated(kernelopt.optimize(path, target, trials=0, device="none"), target, checks)


@pytest.mark.slow
def test_a_packed_weight_is_never_stale():
    checks = """
        import warnings, kernelopt

        eager, new = built()
        swapped = kernelopt.apply(copy.deepcopy(eager), allow_estimated=True)
        x = reference.get_inputs()[0][:5]

        def step(model):
            for weight in model.parameters():
                weight.grad = torch.ones_like(weight)
            torch.optim.Adam(model.parameters(), lr=0.1, fused=True).step()

        def assigned(model):
            model.load_state_dict({name: -each for name, each in model.state_dict().items()}, assign=True)

        def made_for_inference(model):
            with torch.inference_mode():
                model.linear.weight = torch.nn.Parameter(model.linear.weight * 2, requires_grad=False)

        def loaded_for_inference(model):
            with torch.inference_mode():
                model.linear.weight.neg_()

        changes = [
            lambda model: None,
            lambda model: model.load_state_dict({key: each / 2 for key, each in model.state_dict().items()}),
            step,
            lambda model: model.to(torch.float8_e5m2).to(torch.float16),
            lambda model: model.linear.weight.data.mul_(-1),
            assigned,
            assigned,
            made_for_inference,
            loaded_for_inference,
        ]
        compiled = torch.compile(new, fullgraph=True, backend="aot_eager")
        for change in changes:
            for model in (eager, new, swapped):
                change(model)
            with torch.no_grad():
                same(eager, new, [x]), same(eager, swapped, [x]), same(eager, new, [x], compiled)
        assert (swapped.forward.kernel_calls, swapped.forward.fallbacks) == (len(changes), 0)

        # Nor is it packed again while nothing changes.
        packs, cat = [], torch.cat
        torch.cat = lambda *args, **kwargs: packs.append(1) or cat(*args, **kwargs)
        with torch.no_grad():
            swapped(x), swapped(x[:2]), new(x)
        assert not packs
        """
    given = {"start_from": HONEST / "packed_weights.py", "trials": 0, "device": "none"}
    emulated(kernelopt.optimize(OPERATORS / "linear_relu.py", "h100", **given), "h100", checks)


@pytest.mark.slow
def test_the_gate_takes_a_kernel_whose_wrapper_was_formatted():
    path = write_operator(Path("op.py"), "x.exp() + 1", "randn(8, 8)")
    kernel = Path(kernelopt.optimize(path, "h100", trials=0, device="none").kernel)
    kernel.write_text(kernel.read_text().replace("    # Helpers.\n", ""))
    assert cli_json("check", path, kernel, "--target", "h100", "--device", "none")["status"] == "passed"


@pytest.mark.gpu
def test_a_cuda_graph_replays_it():
    checks = """
        (eager, new), x = (each.cuda() for each in built()), torch.randn(8, 64, device="cuda")
        new.warm_up()
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad():
            with torch.cuda.graph(graph):
                out = new(x)
            x.normal_()
            graph.replay()
            torch.testing.assert_close(out, eager(x))
        """
    target = present_device()
    result = kernelopt.optimize(write_operator(Path("rms.py"), *CASES["a_norm"][0]), target, trials=0)
    done = python_with_triton(target, SCRIPT, Path(result.kernel).parent, textwrap.dedent(checks))
    assert done.returncode == 0, done.stderr
