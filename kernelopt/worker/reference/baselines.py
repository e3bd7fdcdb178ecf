"""What a candidate has to beat on a device: eager and torch.compile."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch._subclasses import FakeTensorMode

from kernelopt.records.operator import Case, Rules, Source, digest
from kernelopt.worker.backward import TrainingStep
from kernelopt.worker.calling import invoke
from kernelopt.worker.trees import map_tensors


def baselines_of(
    model: torch.nn.Module, inputs: list[Any], wanted: Collection[str]
) -> dict[str, Callable[..., Any]]:
    """With their backwards, if any gradient is wanted."""
    calls: dict[str, Callable[..., Any]] = {"eager": model, "compile": torch.compile(model, dynamic=False)}
    if wanted:
        calls = {name: TrainingStep(model, wanted, call) for name, call in calls.items()}
    try:
        with torch.no_grad():
            invoke(calls["compile"], inputs)
    except torch._dynamo.exc.TorchDynamoException:
        del calls["compile"]
    return calls


def compiled_mark(source: Source, case: Case, rules: Rules) -> Path:
    """It is there if Inductor's cache should hold that case, so that it need not be precompiled."""
    key = digest(repr((source.text, str(case), str(rules), torch.__version__)))
    return Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "cases", key)


def precompile(model: torch.nn.Module, inputs: list[Any], device: torch.device) -> None:
    """Compiles a model of meta tensors for `device`, to fill the cache of Triton. It runs nothing."""
    from torch._inductor import codecache
    from torch._inductor.compile_fx import compile_fx

    def compile_only(graph: torch.fx.GraphModule, examples: list[Any]) -> NoReturn:
        # Padding is decided by timing, and no graph from here may stand in for the real one.
        compile_fx(graph, examples, config_patches={"shape_padding": False, "fx_graph_cache": False})
        raise InterruptedError

    mode = FakeTensorMode(allow_non_fake_inputs=True)

    def fake(tensor: torch.Tensor) -> torch.Tensor:
        with mode:
            return torch.empty(tensor.shape, dtype=tensor.dtype, device=device)

    # Whatever goes wrong, the real compile only takes longer.
    with suppress(Exception), torch.no_grad():
        # The cache's keys begin with a hash of all of torch.
        codecache.torch_key()
        for module in model.modules():
            for held in (module._parameters, module._buffers):
                held.update(map_tensors(fake, held))
        invoke(torch.compile(model, backend=compile_only, dynamic=False), map_tensors(fake, inputs))
