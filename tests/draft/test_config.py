"""A kernel's config is plain data, and all that the emitter is told about its schedule."""

import json
from dataclasses import asdict, replace

import pytest
from pydantic import TypeAdapter

from kernelopt.draft.config import KernelConfig, Tunable, config_faults
from kernelopt.draft.emit.constructor import inherit
from kernelopt.draft.emit.module import write_module
from kernelopt.draft.pipeline import compile_graph
from kernelopt.draft.policy import Style
from kernelopt.draft.vendors import dialect_of
from kernelopt.targets.catalog import find_target

CONFIG = TypeAdapter(KernelConfig)


@pytest.fixture
def source_with(stored, graph_and_context):
    def write(name, target, change=lambda config: config):
        branch = compile_graph(*graph_and_context(name, target))
        launches = [{kernel: change(config) for kernel, config in each.items()} for each in branch.launches]
        inherited, dialect = inherit(stored(name).source.text), dialect_of(find_target(target))
        return write_module(name, [replace(branch, launches=launches)], inherited, dialect)

    return write


@pytest.fixture
def configs(graph_and_context):
    return lambda *arguments: list(compile_graph(*graph_and_context(*arguments)).kernels.values())


@pytest.mark.parametrize("target", ["910b", "h100"])
@pytest.mark.parametrize("name", ["long_rows", "convolution_pool_and_softmax", "causal_attention", "rotary"])
def test_a_config_from_json_gives_the_same_source(source_with, name, target):
    def through_json(config):
        return CONFIG.validate_json(json.dumps(asdict(config)))

    assert source_with(name, target, through_json) == source_with(name, target)


def looping(config):
    reduction = tuple(replace(loop, whole=False) for loop in config.reduction)
    return replace(config, reduction=reduction, tunables=config.tunables | {"BLOCK_COLS": Tunable(512, ())})


@pytest.mark.parametrize(
    ("name", "target", "change", "code"),
    [
        ("example_softmax", "h100", looping, "for cols_start in range(0, n_cols, BLOCK_COLS):"),
        ("linear", "h100", lambda old: replace(old, grid=old.grid[::-1]), "rows = tile % row_tiles"),
        ("linear", "h100", lambda old: replace(old, persistent=True), "tl.num_programs(0)"),
        ("linear", "h100", lambda old: replace(old, offset_bits=64), ".to(tl.int64)"),
        ("linear", "h100", lambda old: replace(old, transpose_on_chip=True), "tl.trans("),
        ("linear", "910b", lambda old: replace(old, constexpr="none"), "n_cols, n_k,"),
        ("max_pool", "910b", lambda old: replace(old, unrolled_taps=3), "tl.static_range(3)"),
        ("max_pool", "h100", lambda old: replace(old, rectangular_masks=True), "cols >= first"),
        ("example_softmax", "h100", lambda old: replace(old, row_multiple=16), ", 16) * 16"),
    ],
)
def test_a_changed_config_gives_other_source(source_with, name, target, change, code):
    assert code not in source_with(name, target)
    assert code in source_with(name, target, change)


def test_a_config_that_does_not_fit_its_kernel_is_found(graph_and_context):
    ((kernel, config),) = compile_graph(*graph_and_context("linear", "h100")).kernels.items()
    assert list(config_faults(config, kernel)) == []
    for broken in (replace(config, grid=config.grid[1:]), replace(config, inner=())):
        assert "each axis once" in next(config_faults(broken, kernel))
    assert "it has no BLOCK_K" in list(config_faults(replace(config, tunables={}), kernel))


@pytest.mark.parametrize("target", ["910b", "950", "h100", "mi300x"])
@pytest.mark.parametrize("name", ["example_gelu_chain", "example_matmul", "down_columns"])
def test_defaults_are_among_the_options_and_halving_shrinks_a_tile(configs, name, target):
    def elements(config):
        return sum(config.tunables[key].default for key in usual.tunables if key.startswith("BLOCK"))

    usual, halved = (configs(name, target, Style(halvings=halvings))[-1] for halvings in (0, 5))
    assert all(tunable.default in tunable.options for tunable in usual.tunables.values())
    assert elements(halved) < elements(usual)


def test_only_a_gpu_fills_a_tile_from_axes_that_it_has_to_divide(configs):
    def widest(target):
        config = configs("convolution", target)[-1]
        return max(len(loop.axes) for loop in (*config.grid, *config.inner[0]))

    assert (widest("910b"), widest("h100")) == (1, 3)
