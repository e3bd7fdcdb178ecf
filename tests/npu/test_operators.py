"""torch_npu's operators with no device: against plain loops, in the gate, and against the real ones."""

import math
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import rand, randint, randn

import kernelopt
from kernelopt.card import operator_file
from kernelopt.draft.proposer import DraftProposer
from kernelopt.errors import CandidateError
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Round, best_of
from kernelopt.worker.npu.vendor import held_to_definitions
from kernelopt.worker.npu_stand_in.module import DEFINITIONS
from kernelopt.worker.trees import tensors
from support import ROOT, python_with_triton, tomllib, write_operator

npu = type("npu", (), {name: staticmethod(definition) for name, definition in DEFINITIONS.items()})
close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def attended(query, keys, values, scale):
    """One query of [heads, size], and its keys of [tokens, key heads, size]."""
    each = len(query) // keys.shape[1]
    heads = enumerate(query)
    return torch.stack(
        [(keys[:, at // each] @ q * scale).softmax(0) @ values[:, at // each] for at, q in heads]
    )


def test_norms_and_their_quantisation():
    x, y, gain = randn(3, 32), randn(3, 32), rand(32)
    rstd = ((x + y).square().mean(1, keepdim=True) + 1e-6) ** -0.5
    normed = (x + y) * rstd * gain
    close(npu.npu_add_rms_norm(x, y, gain), (normed, rstd, x + y))
    close(npu.npu_gemma_rms_norm(x + y, gain - 1), (normed, rstd))
    close(npu.npu_add_layer_norm(x, y, gain, gain)[0], torch.layer_norm(x + y, [32], gain, gain))
    fixed = npu.npu_add_rms_norm_quant(x, y, gain, torch.full([32], 0.01), torch.full([32], 3))[0]
    close(fixed.float(), (normed * 100 + 3).clamp(-128, 127), atol=0.501, rtol=0)
    whole, _, _, scale, _ = npu.npu_add_rms_norm_dynamic_quant(x, y, gain)
    assert whole.abs().amax(1).tolist() == [127] * 3
    close(whole * scale[:, None], normed, atol=scale.max() / 2, rtol=0)
    whole, scale, offset = npu.npu_dynamic_quant_asymmetric(x)
    assert (whole.amin(1).tolist(), whole.amax(1).tolist()) == ([-128] * 3, [127] * 3)
    close((whole - offset[:, None]) * scale[:, None], x, atol=scale.max() / 2, rtol=0)


def test_rotation_turns_each_pair_by_its_angle():
    x, angles = randn(1, 2, 5, 8), rand(5, 4)
    turned = torch.view_as_real(
        torch.view_as_complex(x.unflatten(-1, (4, 2))) * torch.polar(angles**0, angles)
    )
    cos, sin = angles.cos(), angles.sin()
    tables = cos.repeat_interleave(2, 1), sin.repeat_interleave(2, 1)
    close(npu.npu_rotary_mul(x, *tables, "interleave"), turned.flatten(-2))
    close(npu.npu_interleave_rope(x, cos.repeat(1, 2), sin.repeat(1, 2)), turned.mT.flatten(-2))
    query, key = (x.unflatten(-1, (4, 2)).mT.flatten(-2).clone() for _ in range(2))
    npu.npu_apply_rotary_pos_emb(query, key, cos.repeat(1, 2), sin.repeat(1, 2))
    close(key, turned.mT.flatten(-2))


def test_group_norm_and_swiglu_give_their_statistics():
    x, gain = randn(2, 6, 5), rand(6)
    out, mean, rstd = npu.npu_group_norm_swish(x, 3, gain, -gain, swish_scale=2.0)
    close((mean[1, 2], rstd[1, 2]), (x[1, 4:].mean(), (x[1, 4:].var(correction=0) + 1e-5) ** -0.5))
    normed = (x[1, 5] - mean[1, 2]) * rstd[1, 2] * gain[5] - gain[5]
    close(out[1, 5], normed / (1 + (-2 * normed).exp()))
    x, scales = randn(5, 16), rand(2, 8) + 9
    hidden = x[:, :8] * torch.nn.functional.silu(x[:, 8:]) * scales[[0, 0, 1, 1, 1]]
    whole, factor = npu.npu_swiglu_quant(
        x, smooth_scales=scales, group_index=torch.tensor([2, 5]), quant_mode=1
    )
    close(factor, 127 / hidden.abs().amax(1))
    close(whole.float(), hidden * factor[:, None], atol=0.501, rtol=0)
    counts = {"group_index": torch.tensor([2, 3]), "group_list_type": 1}
    fixed, _ = npu.npu_swiglu_quant(x, smooth_scales=scales, offsets=torch.tensor([3.0, 3.0]), **counts)
    close(fixed.float(), hidden + 3, atol=0.501, rtol=0)


def test_a_cache_gets_each_token_in_its_place():
    kv, gain, cos, sin = randn(2, 1, 1, 576), rand(512), rand(2, 1, 1, 64), rand(2, 1, 1, 64)
    new = npu.npu_interleave_rope(kv[..., 512:], cos, sin), torch.rms_norm(kv[..., :512], [512], gain, 1e-5)
    for mode, index, lead in (("PA", [2, 3], (2, 3, 1)), ("Norm", [[2], [0]], (2, 1, 3))):
        caches = [torch.zeros(*lead, width) for width in (64, 512)]
        npu.npu_kv_rmsnorm_rope_cache(kv, gain, cos, sin, torch.tensor(index), *caches, cache_mode=mode)
        for cache, rows in zip(caches, new, strict=True):
            close(cache.view(6, -1), torch.nn.functional.pad(rows.view(2, -1), (0, 0, 2, 2)))
    cache, x = torch.zeros(2, 3, 6, 4, dtype=torch.int8), randn(2, 3, 2, 4)
    got = npu.npu_quant_scatter(cache, torch.tensor([4, 1]), x, torch.full([4], 0.125))
    assert not cache.any()
    cache[0, :, 4:], cache[1, :, 1:3] = (x * 8).round()
    close(got, cache)


def test_packed_requests_attend_to_their_own_past():
    query, key, value = randn(5, 4, 8), randn(9, 2, 8), randn(9, 2, 8)
    options = {"atten_mask": torch.ones(2048, 2048, dtype=torch.bool).triu(1), "scale": 0.3, "sparse_mode": 3}
    got = npu.npu_fusion_attention(
        query, key, value, 4, "TND", actual_seq_qlen=[2, 5], actual_seq_kvlen=[6, 9], **options
    )
    spans = [(0, 5), (0, 6), (6, 7), (6, 8), (6, 9)]
    close(
        got[0],
        torch.stack([attended(q, key[a:b], value[a:b], 0.3) for q, (a, b) in zip(query, spans, strict=True)]),
    )


def test_a_band_and_a_mask_hide_the_same_keys():
    tensors = [randn(6, 2, 16) for _ in range(3)]
    hidden = ~torch.ones(6, 6, dtype=torch.bool).tril().triu(-2)
    band = {"sparse_mode": 4, "pre_tockens": 2, "next_tockens": 0}
    masked, banded = (
        npu.npu_fusion_attention(*tensors, 2, "SBH", atten_mask=hidden, **more)[0] for more in ({}, band)
    )
    close(masked, banded)
    query, key, value = (each[:, 1].view(6, 2, 8) for each in tensors)
    close(masked[5, 1], attended(query[5], key[3:], value[3:], 1.0).flatten())


def test_decoding_reads_each_requests_pages():
    query, keys, values = randn(2, 1, 32), randn(7, 4, 16), randn(7, 4, 16)
    table, lengths = torch.tensor([[5, 2, 0], [6, 0, 0]]), [7, 3]
    options = {"num_heads": 4, "num_key_value_heads": 2, "block_table": table, "block_size": 4}
    got = npu.npu_incre_flash_attention(
        query, keys, values, actual_seq_lengths=lengths, scale_value=0.5, **options
    )
    for at, length in enumerate(lengths):
        pages = (cache[table[at]].view(-1, 2, 8)[:length] for cache in (keys, values))
        close(got[at, 0], attended(query[at, 0].view(4, 8), *pages, 0.5).flatten())


def test_every_route_through_the_experts_gives_the_weighted_sum():
    x, logits, experts = randn(6, 8), randn(6, 4), randn(4, 8, 8)
    weights, chosen, rows = npu.npu_moe_gating_top_k_softmax(logits, None, 2)
    close((weights, chosen.long()), tuple(logits.softmax(1).topk(2)))
    wanted = torch.stack(
        [sum(weights[t, k] * x[t] @ experts[chosen[t, k]] for k in range(2)) for t in range(6)]
    )

    def through(tokens, groups, as_counts=0):
        return npu.npu_grouped_matmul(
            [tokens], [experts], group_list=groups, split_item=2, group_list_type=as_counts
        )[0]

    tokens, back, ranked = npu.npu_moe_init_routing(x, rows, chosen, 6)
    results = through(tokens, ends := npu.npu_moe_compute_expert_tokens(ranked, 4))
    close(npu.npu_moe_finalize_routing(results, x, None, None, weights, back, chosen), wanted + x)
    counting = {"expert_num": 4, "expert_tokens_num_flag": True, "expert_tokens_num_type": 1}
    tokens, back, counts, _ = npu.npu_moe_init_routing_v2(x, chosen, **counting)
    close(npu.npu_moe_token_unpermute(through(tokens, counts, 1), back, weights), wanted)
    close(npu.npu_moe_token_permute(x, chosen), (tokens, back))
    close(torch.cat(npu.npu_grouped_matmul([tokens], list(experts), group_list=ends.tolist())), results)


def test_gating_by_groups_picks_within_the_best_groups():
    logits = torch.tensor([[9.0, -9, 2, 3, 1, 0, -1, -1]])
    groups = {"group_count": 4, "k_group": 2, "norm_type": 1}
    assert npu.npu_moe_gating_top_k(logits, 2, **groups)[1].tolist() == [[0, 3]]
    weights, chosen, _ = npu.npu_moe_gating_top_k(
        logits, 3, group_select_mode=1, routed_scaling_factor=2.5, **groups
    )
    assert (chosen.tolist(), weights.sum().item()) == ([[3, 2, 4]], pytest.approx(2.5))


def test_quantised_matmuls_and_the_samplers_filter():
    x, w = (randint(-128, 128, shape, dtype=torch.int8) for shape in ((3, 16), (16, 4)))
    scale, rows, bias = rand(4), rand(3), randint(0, 999, (4,), dtype=torch.int32)
    got = npu.npu_quant_matmul(x, w, scale, pertoken_scale=rows, bias=bias, output_dtype=torch.float16)
    close(got, ((x.float() @ w.float() + bias) * scale * rows[:, None]).half())
    x, scales = randn(3, 16), rand(2, 4)
    got = npu.npu_weight_quant_batchmatmul(x, w, scales, scales, antiquant_group_size=8)
    close(
        got, sum(x[:, 8 * g : 8 * g + 8] @ ((w[8 * g : 8 * g + 8] + scales[g]) * scales[g]) for g in range(2))
    )
    logits = torch.tensor([[0.1, 0.5, 0.15, 0.25]] * 2).log()
    kept = npu.npu_top_k_top_p(logits, torch.tensor([0.7, 1.0]), torch.tensor([4, 3])) > -math.inf
    assert kept.tolist() == [[False, True, False, True], [False, True, True, True]]


def test_a_real_operator_that_differs_from_its_definition_is_named():
    real = type("torch_npu", (), {"npu_silu": torch.relu, "npu_swiglu": npu.npu_swiglu})
    with held_to_definitions(real):
        real.npu_swiglu(randn(4, 8))
        with pytest.raises(CandidateError, match=r"torch_npu\.npu_silu\(\.\.\.\) differs"):
            real.npu_silu(randn(4, 8))


def operator_with(forward, inputs, arguments="x"):
    path = write_operator(Path("op.py"), forward, inputs, arguments)
    path.write_text("import torch_npu\n" + path.read_text())
    return path


def test_an_operator_gets_a_kernel_and_the_vendors_kernel_is_its_baseline(gate_for):
    forward = "torch_npu.npu_dynamic_quant(torch.ops.npu.npu_swiglu(x))"
    path = operator_with(forward, "randn(64, 512, dtype=fp16, device='npu')")
    result = kernelopt.optimize(path, "910b", trials=0, device="none")
    assert result.status == "passed", result.message
    (test,) = Path(result.kernel).parent.glob("test_*.py")
    done = python_with_triton("910b", test)
    assert (done.returncode, "skipped" in done.stderr) == (0, False), done.stderr
    source = Path(result.kernel).read_text().split("# kernelopt wrote")[0]
    cheat = source.replace("def forward(self, x):", f"def forward(self, x):\n        {forward}")
    with gate_for(path) as gate:
        assert [call.op for call in gate.operator.cases[0].calls] == ["npu_swiglu", "npu_dynamic_quant"]
        verdict = gate.judge(f"import torch_npu\n{cheat}", Progress())
    assert "torch computes `npu_swiglu` for it" in verdict.message


def test_a_write_inside_an_operator_has_to_have_one_result(gate_for):
    forward = "torch_npu.npu_kv_rmsnorm_rope_cache(x, x[0, 0, 0, :512], *[x[..., 512:]] * 2, at, *caches)[:2]"
    inputs = "randn(2, 1, 3, 576), torch.zeros(2, 3).long(), [randn(2, 1, 9, 64), randn(2, 1, 9, 512)]"
    with pytest.raises(kernelopt.BadInput, match="writes different values to one place"):
        kernelopt.optimize(operator_with(forward, inputs, "x, at, caches"), "h100", device="none")


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        ("torch_npu.npu_kronecker_quant(x)", r"no definition of torch_npu\.npu_kronecker_quant\. Write"),
        (
            "torch_npu.npu_dynamic_quant(x, dst_type=torch.quint4x2)",
            "npu_dynamic_quant with this use of dst_type",
        ),
    ],
)
def test_what_has_no_definition_is_named(forward, cause):
    with pytest.raises(kernelopt.BadInput, match=cause):
        kernelopt.optimize(operator_with(forward, "randn(4, 64)"), "h100", device="none")


CALLS = ROOT / "configs/card/npu_calls.toml"
CASES = tomllib.loads(CALLS.read_text())


def test_each_definition_has_a_call():
    assert set(DEFINITIONS) == set(re.findall(r"npu_\w+", CALLS.read_text()))


@pytest.mark.parametrize("name", CASES)
def test_doctors_file_for_each_call_runs(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(**DEFINITIONS))
    exec(operator_file(CASES[name]), file := {})
    results = tensors(file["Model"]()(*file["get_inputs"]()))
    assert any(result.any() for result in results)


@pytest.mark.parametrize(
    "target", [pytest.param("910b", marks=pytest.mark.slow), pytest.param("npu", marks=pytest.mark.npu)]
)
@pytest.mark.parametrize("name", CASES)
def test_each_call_has_a_draft(gate_for, name, target):
    """On a device, opening the gate also holds each real operator to its definition."""
    case = CASES[name]
    path = operator_with(case["forward"].replace("npu_", "torch_npu.npu_"), case["inputs"], case["arguments"])
    with gate_for(path, target, True) as gate:
        proposer, rounds = DraftProposer(gate.operator, gate.target, gate.rules), []
        while not best_of(rounds) and (proposal := proposer.propose(rounds)):
            rounds.append(Round(len(rounds) + 1, proposal, gate.judge(proposal.source, Progress()), 0))
    assert best_of(rounds), [played.verdict.message for played in rounds]
