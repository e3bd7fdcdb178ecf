"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

Target = Annotated[str | None, typer.Option(help="The chip, such as 910b or h100. See `kernelopt targets`.")]
Strict = Annotated[
    bool | None, typer.Option("--strict", help="Allow no library matmul, convolution or attention.")
]
Precision = Annotated[str | None, typer.Option(metavar="default|ieee|tf32", help="Where TF32 may be used.")]
Language = Annotated[
    str | None, typer.Option(metavar="triton|tilelang|pypto", help="The kernel language. Default: triton.")
]
PyptoPython = Annotated[
    Path | None,
    typer.Option(metavar="PYTHON", help="Your own hw-native-sys/pypto, for the @pl.jit dialect of pypto."),
]
Device = Annotated[
    str | None, typer.Option(metavar="N|none", help="The device to use. Default: the first of the target.")
]
Host = Annotated[str | None, typer.Option(metavar="USER@BOX", help="Run the kernels there, over ssh.")]
Baseline = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="Another implementation to compare with. Repeat it.")
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Gets a folder for the run. Default: kernelopt-out.")
]
Timeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Limit for each step of a candidate. Default: 300.")
]
Db = Annotated[
    str | None, typer.Option(metavar="PATH|URL", help="The history. Default: SQLite in your data folder.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value on stdout.")]
Eval = Annotated[bool | None, typer.Option("--eval", help="Put every module in inference mode.")]
FixedShapes = Annotated[
    bool | None, typer.Option("--fixed-shapes", help="Check the operator's own shapes only.")
]
Atol = Annotated[float | None, typer.Option(help="Absolute tolerance, in place of the derived bound.")]
Rtol = Annotated[float | None, typer.Option(help="Relative tolerance, in place of the derived bound.")]
Input = Annotated[
    list[str] | None,
    typer.Option(metavar="SPEC", help="One argument, such as 'bf16[4096,8192]' or 1e-6. Repeat it."),
]
Tensors = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A safetensors file that is one more case.")
]
Model = Annotated[
    str | None, typer.Option(help="A LiteLLM model name, or files:DIR. With none, no model is called.")
]
ApiBase = Annotated[str | None, typer.Option(metavar="URL", help="An OpenAI-compatible server.")]
Rounds = Annotated[int | None, typer.Option(help="Model rounds. Default: 6.")]
Trials = Annotated[int | None, typer.Option(help="Tuning trials for the whole run. Default: 16.")]
RunMinutes = Annotated[float | None, typer.Option(help="After this, a run starts no model round or trial.")]
RunDollars = Annotated[float | None, typer.Option(help="What a run's model calls may cost.")]
RunTokens = Annotated[int | None, typer.Option(help="The tokens that a run's model calls may use.")]
StopSpeedup = Annotated[float | None, typer.Option(metavar="X", help="Stop once a kernel has this speed-up.")]
StopFloor = Annotated[
    float | None, typer.Option(metavar="X", help="Ask no model within X times the floor. Default: 1.1.")
]
Parallel = Annotated[int | None, typer.Option(help="Model rounds under way at once. Default: 1.")]
PromptTokens = Annotated[int | None, typer.Option(help="The budget of one prompt. Default: 16,000.")]
ReplyTokens = Annotated[int | None, typer.Option(help="The limit for one reply. Default: the provider's.")]
NoKnowledge = Annotated[bool, typer.Option("--no-knowledge", help="Put no knowledge cards in prompts.")]
NoRecall = Annotated[
    bool, typer.Option("--no-recall", help="Neither quote earlier runs nor start from their best kernel.")
]
NoDraft = Annotated[bool, typer.Option("--no-draft", help="Have the model start from scratch.")]


def given(context: typer.Context) -> dict[str, Any]:
    """The flags that were given, as settings."""
    from kernelopt.settings import Settings

    flags = context.params | {
        name[3:]: False for name, on in context.params.items() if name[:3] == "no_" and on
    }
    return {
        name: value
        for name, value in flags.items()
        if name in Settings.model_fields and value not in (None, (), [])
    }
