"""Checks of the compile back end, for `kernelopt emulate`. It takes the run's folder, and the checks."""

import json
import runpy
import shutil
import sys
import traceback
import warnings
from pathlib import Path

import pytest
import torch
from network import Model, Norm, squashed
from torch.testing import assert_close
from triton.runtime.interpreter import GridExecutor

FOLDER = Path(sys.argv[1])
launches = []
launch = GridExecutor.__call__
GridExecutor.__call__ = lambda self, *args, **kwargs: launches.append(1) or launch(self, *args, **kwargs)


def launched(function, *inputs, backend="kernelopt", **options):
    """In a second call, since the first also checks the graph. Results and inputs have to be as in eager."""
    torch.compiler.reset()
    compiled = torch.compile(function, backend=backend, **options)
    with torch.no_grad():
        for _ in range(2):
            ours, theirs = ([each.clone() for each in inputs] for _ in range(2))
            launches.clear()
            got = compiled(*ours)
            assert_close((got, ours), (function(*theirs), theirs), check_stride=True, rtol=1e-4, atol=1e-4)
    return len(launches)


def heads():
    return torch.randn(2, 6, 4, 16).transpose(1, 2)


def check_a_network_of_other_sizes_takes_every_kernel():
    assert launched(Model(64, 3), torch.randn(2, 9, 64)) == 6


def check_new_token_counts_need_no_new_graph():
    for options in ({"dynamic": True}, {}):
        torch.compiler.reset()
        model = Model(64, 2)
        compiled = torch.compile(model, backend="kernelopt", **options)
        with torch.no_grad():
            for tokens in (5, 6):
                compiled(torch.randn(2, tokens, 64))
            launches.clear()
            with torch.compiler.set_stance("fail_on_recompile"):
                assert_close(compiled(x := torch.randn(2, 11, 64)), model(x))
        assert len(launches) == 4, options


def check_a_float_that_is_a_symbol_is_guarded():
    def function(x, factor):
        return (x.sigmoid() * factor + x).tanh()

    for rest in ("eager", "aot_eager"):
        torch.compiler.reset()
        compiled, x = (
            torch.compile(function, backend="kernelopt", dynamic=True, options={"rest": rest}),
            heads(),
        )
        for factor in (0.5, 0.75, 0.25):
            compiled(x, factor)
            launches.clear()
            assert_close(compiled(x, factor), function(x, factor))
            assert len(launches) == (factor == 0.5), (rest, factor)


def check_a_view_that_needs_torchs_strides():
    assert launched(lambda x: squashed(x).transpose(1, 2).view(2, 6, 64).roll(1), heads()) == 1


def check_a_result_keeps_its_strides():
    assert launched(squashed, heads()) == 1


def check_a_write_through_a_view_reaches_the_result():
    def function(x):
        y = squashed(x)
        y.transpose(1, 2).reshape(2, 6, 64)[:, 0].zero_()
        return y.roll(1)

    assert launched(function, heads()) == 1


def check_an_inner_value_that_is_needed_elsewhere():
    def function(x):
        inner = x.sigmoid() * 0.5
        return (inner + x).tanh(), inner[0]

    assert launched(function, heads()) == 0


def check_an_input_that_changes_meanwhile():
    def function(x):
        half = x.sigmoid() * 0.5
        x[0] += 1
        return (half + x).tanh()

    assert launched(function, heads()) == 0


def check_steps_in_place_and_in_another_order():
    assert launched(lambda x: x.add(x.sigmoid().mul_(0.5)).tanh_(), heads()) == 1


def check_another_constant_or_axis_is_another_operator():
    norm = Norm(16)
    assert launched(lambda x: (x.sigmoid() * 0.25 + x).tanh(), heads()) == 0
    assert launched(norm, torch.randn(2, 16, 16)) == 1

    def down_columns(x):
        return norm.weight * (x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 1e-6))

    assert launched(down_columns, torch.randn(2, 16, 16)) == 0


def check_each_side_of_a_graph_break():
    def function(x):
        y = squashed(x)
        return squashed(y.roll(1)) if y.sum() < 1e9 else y

    assert launched(function, heads()) == 2


def check_dropout_draws_what_it_would_in_eager():
    def function(x):
        return torch.nn.functional.dropout(squashed(x), 0.5)

    torch.compiler.reset()
    results, x = [], heads().contiguous()
    for each in (function, torch.compile(function, backend="kernelopt")):
        torch.manual_seed(0)
        results.append(each(x))
    assert_close(*results)


def check_a_graph_that_magnifies_rounding_keeps_its_kernels():
    def function(x):
        return (squashed(x) * 1e7).sin()

    torch.compiler.reset()
    compiled = torch.compile(function, backend="kernelopt")
    compiled(x := heads())
    launches.clear()
    compiled(x)
    assert len(launches) == 1


def check_inference_mode():
    with torch.inference_mode():
        assert launched(Model(64, 3), torch.randn(2, 9, 64)) == 6


def check_a_graph_with_control_flow_or_counts_is_right():
    def function(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (squashed(x).contiguous(),))

    with warnings.catch_warnings(), torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        warnings.simplefilter("ignore")
        launched(function, heads())
        launched(lambda x: squashed(x)[x > 0] * 2, heads())


def check_gradients_and_autocast_stay_with_torch():
    model, x = Model(64, 2), torch.randn(2, 9, 64)
    torch.compiler.reset()
    launches.clear()
    with pytest.warns(UserWarning, match="gradients are needed"):
        torch.compile(model, backend="kernelopt")(x).sum().backward()
    assert model.blocks[0].norm.weight.grad.abs().sum() > 0
    with pytest.warns(UserWarning, match="autocast"), torch.autocast("cpu"), torch.no_grad():
        torch.compile(model, backend="kernelopt")(x)
    assert not launches


def check_an_estimate_can_be_refused():
    with pytest.warns(UserWarning, match="has not run on a device"):
        assert launched(squashed, heads(), options={"allow_estimated": False}) == 0
    with pytest.raises(Exception, match="no option 'alow'"):
        launched(squashed, heads(), options={"alow": True})


def check_the_rest_can_go_to_another_back_end():
    assert launched(Model(64, 3), torch.randn(2, 9, 64), options={"rest": "aot_eager"}) == 6


def check_inductor():
    assert launched(Model(64, 3), torch.randn(2, 9, 64), options={"rest": "inductor"}) == 6
    holder = torch.nn.Module()
    holder.factor = 0.5
    options = {"dynamic": True, "options": {"rest": "inductor"}}
    assert launched(lambda x: (x.sigmoid() * holder.factor + x).tanh() + 1, heads(), **options) == 1


def check_the_exported_network():
    exported, x = runpy.run_path(str(FOLDER / "kernel.py")), torch.randn(2, 9, 64)
    ours, theirs = exported["ModelNew"](64, 3), Model(64, 3)
    ours.load_state_dict(theirs.state_dict())
    with torch.no_grad():
        assert_close(ours(x), theirs(x))
    assert sorted(row["places"] for row in exported["kernels"].backend.report()) == [1, 2, 3]


def check_a_graph_that_goes_wrong_runs_without_kernels():
    folder = shutil.copytree(FOLDER, "edited")
    (kernel,) = Path(folder).glob("package/network_kernels/kernels/sigmoid*/kernel.py")
    kernel.write_text(kernel.read_text().replace("* 0.5", "* 0.75"))
    backend = runpy.run_path(f"{folder}/kernel.py")["kernels"].backend
    with pytest.warns(UserWarning, match="with them, result 0 is off by"):
        assert launched(squashed, heads(), backend=backend) == 0


def outcome_of(check):
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "kernelopt")
            globals()[check]()
    except BaseException:  # noqa: BLE001 - pytest's own failures are not Exceptions
        return traceback.format_exc()
    return ""


print(json.dumps({check: outcome_of(check) for check in sys.argv[2:]}))
