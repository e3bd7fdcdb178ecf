import random
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import kernelopt
from kernelopt.batch.manifest import read_manifest
from kernelopt.errors import BadInput
from kernelopt.runtime.aten import value
from kernelopt.runtime.patterns import is_exact, pattern_of, places
from kernelopt.runtime.tape import Tape
from kernelopt.worker.network.cutting import cut
from kernelopt.worker.network.examples import example_of
from kernelopt.worker.network.writing import Written
from support import ROOT, cli, cli_json, write_operator

NETWORK = Path(__file__).with_name("scripts") / "network.py"


def captured(path, *flags, target="910b"):
    return cli_json("capture", path, "--target", target, "--out", "regions", *flags)


def calls_of(result):
    return {region["operator"][:-5]: region["calls"] for region in result["regions"]}


def file_of(start):
    (path,) = Path("regions").glob(f"{start}_????.py")
    return runpy.run_path(str(path))


def test_equal_layers_give_one_operator_with_its_real_strides():
    result = captured(NETWORK)
    assert calls_of(result) == {"add_rms_norm": 3, "sigmoid_mul_add_tanh": 4, "rms_norm": 1}
    ((heads,),) = file_of("sigmoid_mul_add_tanh")["get_input_groups"]()
    assert (heads.shape, heads.stride()) == ((4, 4, 500, 128), (500 * 512, 128, 512, 1))
    assert {cut["op"]: cut["reason"] for cut in result["cuts"]}["roll"] == "the draft does not cover it"
    assert all(region["before_us"] > region["floor_us"] > 0 for region in result["regions"])
    (norm,) = Path("regions").glob("add_rms_norm*.py")
    assert "# Calls: 3, in blocks" in norm.read_text() and "# calls: 3" in norm.read_text()
    assert "times the floor" in Path(result["report"]).read_text()


def test_a_gpu_gets_shares_and_no_times():
    result = captured(NETWORK, target="h100")
    assert (result["evidence"], result["baseline_us"]) == ("none", {})
    assert all(region["share"] > 0 and region["before_us"] is None for region in result["regions"])


def test_the_manifest_spends_its_budget_by_share_times_headroom():
    result = captured(NETWORK)
    jobs = {job.operator: job for job in read_manifest(Path(result["manifest"]), {"trials": 100}).jobs}
    gains = {region["operator"]: region["before_us"] - region["floor_us"] for region in result["regions"]}
    for name, gain in gains.items():
        assert jobs[name].settings.trials == pytest.approx(100 * gain / max(gains.values()), abs=1.5)
    manifest = Path(result["manifest"])
    manifest.write_text(manifest.read_text().replace("share = 0.", "share = 7."))
    with pytest.raises(BadInput, match="should be a number from 0 to 1"):
        read_manifest(manifest, {})


def test_the_first_region_gets_the_budget_and_no_more(tmp_path):
    write_operator(tmp_path / "op.py", "x + 1", "randn(4)")
    # In floats, 6 * 0.1 / 0.1 is over 6.
    (manifest := tmp_path / "manifest.toml").write_text('[[operators]]\npath = "op.py"\nshare = 0.1\n')
    (job,) = read_manifest(manifest, {"target": "910b", "rounds": 6}).jobs
    assert job.settings.rounds == 6


def test_a_second_capture_replaces_its_own_files_and_no_others(tmp_path):
    captured(NETWORK)
    (notes := Path("regions/notes.py")).write_text("mine")
    other = write_operator(tmp_path / "other.py", "x.sigmoid() * x", "randn(512, 512)")
    captured(other)
    (region,) = set(Path("regions").glob("*.py")) - {notes}
    region.write_text(edited := f"{region.read_text()}# mine\n")
    done = cli("capture", NETWORK, "--target", "910b", "--out", "regions")
    assert (done.returncode, "has been edited" in done.stderr) == (2, True)
    assert (region.read_text(), notes.read_text()) == (edited, "mine")


@pytest.mark.parametrize(
    ("between", "reason"),
    [
        ("y * 2 if y.sum() > 0 else y * 3", "graph break"),
        ("y * len(y[0, :4].tolist())", "graph break"),
        ("y[torch.where(y[:, 0] > 0)[0]]", "graph break"),
        ("torch.fft.fft(y).real", "complex64"),
        ("F.dropout(y, 0.5, self.training)", "random numbers"),
        ("x.copy_(y)", "in place"),
    ],
)
def test_what_ends_a_region_is_named(tmp_path, between, reason):
    forward = f"y = x.sigmoid() * x\nz = {between}\nz.cos() + z"
    result = captured(write_operator(tmp_path / "net.py", forward, "randn(512, 512)"))
    assert any(reason in each["reason"] for each in result["cuts"])
    assert not any("sigmoid" in name and "cos" in name for name in calls_of(result))


def test_in_eval_mode_a_convolution_takes_its_epilogue(tmp_path):
    init = "self.m = nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.Dropout(), nn.ReLU(True))"
    network = write_operator(tmp_path / "net.py", "self.m(x)", "randn(8, 8, 64, 64)", init=init)
    assert calls_of(captured(network, "--eval")) == {"conv2d_batch_norm_relu": 1}
    assert calls_of(captured(network)) == {"conv2d": 1, "batch_norm": 1}


def test_indices_that_are_looked_up_stay_inside_the_next_table(tmp_path):
    forward = "self.m(kinds.gather(1, places)).sin() * 2"
    inputs = "randint(0, 2, (64, 512)), randint(0, 512, (64, 256))"
    captured(
        write_operator(tmp_path / "net.py", forward, inputs, "kinds, places", "self.m = nn.Embedding(2, 768)")
    )
    region = file_of("gather_embedding*")
    assert region["Model"]()(*region["get_input_groups"]()[0]).shape == (64, 256, 768)


def test_a_modules_name_stays_text(tmp_path):
    init = r"self.all = nn.ModuleDict({'coding: x\r\nraise SystemExit|<b>': nn.LayerNorm(512)})"
    network = write_operator(tmp_path / "net.py", "[*self.all.values()][0](x)", "randn(512, 512)", init=init)
    result = captured(network)
    assert file_of("layer_norm")["Model"]
    assert r"\|\<b\>" in Path(result["report"]).read_text()


def test_a_network_that_raises_is_bad_input(tmp_path):
    network = write_operator(tmp_path / "net.py", "x @ x", "randn(3, 5)")
    error = cli_json("capture", network, "--target", "910b", "--out", "regions", code=2)
    assert "Model.forward() raised" in error["message"] and "x @ x" in error["message"]


@pytest.mark.slow
def test_a_llama_of_eight_billion_weights():
    result = captured(ROOT / "experiments/networks/llama.py")
    assert calls_of(result).items() >= {"linear_silu_mul": 64, "add_rms_norm": 126}.items()
    with torch.device("meta"):
        tokens = [case[0].shape[:2] for case in file_of("add_rms_norm")["get_input_groups"]()]
    assert sorted(tokens) == [(2, 512), (16, 1)]


def test_around_generate():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "vocab_size": 99}
    model, prompt = (
        LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, **sizes)).eval(),
        torch.arange(3, 10)[None],
    )
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False}
    with kernelopt.capture(model, "910b", out="regions") as manifest:
        tokens = model.generate(prompt, **options)
    assert torch.equal(tokens, model.generate(prompt, **options))
    assert [case[0].shape[1] for case in file_of("linear_silu_mul")["get_input_groups"]()] == [7, 1]
    assert any(
        "linear_silu_mul" in line and "# 6 calls" in line for line in manifest.read_text().splitlines()
    )
    assert model(prompt).logits.requires_grad


def test_inference_mode_gives_the_same_regions():
    model, x = runpy.run_path(str(NETWORK))["Model"](64, 2), torch.randn(2, 9, 64)
    for out, mode in (("plain", torch.no_grad()), ("inference", torch.inference_mode())):
        with mode, kernelopt.capture(model, "910b", out=out):
            model(x)
    assert Path("plain/regions.md").read_text() == Path("inference/regions.md").read_text()


def test_a_capture_that_fails_or_sees_nothing_leaves_torch_as_it_was():
    model = nn.Linear(4, 4)
    with pytest.raises(RuntimeError, match="shapes"), kernelopt.capture(model, "910b", out="regions"):
        model(torch.randn(2, 5))
    with pytest.raises(BadInput, match="no operation"), kernelopt.capture(model, "910b", out="regions"):
        pass
    assert model(torch.randn(2, 4)).requires_grad and not Path("regions").exists()


_STEPS = [
    lambda a, b: a + b,
    lambda a, b: torch.add(a, b, alpha=2),
    lambda a, b: 1 - a * b,
    lambda a, b: F.gelu(a, approximate="tanh"),
    lambda a, b: a.half().to(b.dtype),
    lambda a, b: a / a.norm(dim=-1, keepdim=True).clamp(min=0.1).expand_as(a),
    lambda a, b: torch.where(a > 0, b, -0.5),
    lambda a, b: a.masked_fill(b > 1, float("-inf")).softmax(1).nan_to_num(),
    lambda a, b: F.layer_norm(a, (8,), b[0, 0]),
    lambda a, b: torch.cat([-a[..., 4:], a[..., :4]], -1),
    lambda a, b: torch.stack(a.chunk(2, -1), -1).flatten(-2),
    lambda a, b: a.mT.contiguous().view(2, 8, 8) * b,
    lambda a, b: a.reshape(16, 8).cumsum(0).view_as(b),
    lambda a, b: (a * b).relu_(),
    lambda a, b: a @ b.transpose(1, 2),
    lambda a, b: F.linear(a, b[0], b[1, 0]),
    lambda a, b: a.gather(2, b.argmax(2, keepdim=True)) + a.max(1, keepdim=True).values,
    lambda a, b: F.pad(a[:, 1::2], (0, 0, 1, 3)),
    lambda a, b: a.roll(1, 1),
]


class WithValues(Tape):
    def _note(self, node, tensor, given):
        super()._note(node, tensor, given)
        node.meta["real"] = tensor.clone()


@pytest.mark.parametrize("seed", range(40))
def test_each_region_of_a_random_network_computes_its_part_and_is_found_again(seed):
    chance, tape = random.Random(seed), WithValues()
    torch.manual_seed(seed)
    values = [torch.randn(2, 8, 8), torch.randn(8, 2, 8).transpose(0, 1)]
    with tape.recording():
        for _ in range(10):
            values.append(chance.choice(_STEPS)(values[-1], chance.choice(values)))
    graph = tape.finish([values[-1], chance.choice(values)])
    regions = [written for steps in cut(graph)[0] if (written := Written(steps)).results]
    assert regions
    for written in regions:
        exec(written.source, names := {})
        model, inputs = names["Model"](), [node.meta["real"] for node in written.inputs]
        results = model(*inputs)
        wanted = [node.meta["real"] for node in written.results]
        torch.testing.assert_close(list(results) if len(wanted) > 1 else [results], wanted, equal_nan=True)
        examples = [eval(example_of(node, written.steps)) for node in written.inputs]
        assert [(each.shape, each.dtype) for each in examples] == [
            (each.shape, each.dtype) for each in inputs
        ]
        model(*examples)
        pattern = pattern_of(model, [value(node).detach() for node in written.inputs])
        assert is_exact(pattern, written.inputs, written.results), written.source
        found = places(pattern, graph, written.results[0])
        assert set(written.steps) in [place.steps for place in found], written.source


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.permute(2, 0, 3, 1),
        lambda x: x[..., 8:16],
        lambda x: x[..., :8].unflatten(-1, (2, 4)).transpose(1, 3),
        lambda x: x[:, :1].expand(2, 5, 4, 24),
        lambda x: x[:, -1],
    ],
)
def test_an_example_has_the_strides_of_the_real_tensor(view):
    tensor = view(torch.empty(2, 3, 4, 24))
    example = eval(example_of(Tape().node_of(tensor), ()))
    assert (example.shape, example.stride()) == (tensor.shape, tensor.stride())
