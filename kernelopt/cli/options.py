"""Flags that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from typer import Option

from kernelopt.records.operator import LanguageName

LANGUAGES: tuple[str, ...] = get_args(LanguageName)

Target = Annotated[str | None, Option(help="The chip, such as 910b or h100. See `kernelopt targets`.")]
_HOST = Option(metavar="USER@BOX", help="Run the kernels there, over ssh.")
Host = Annotated[str | None, _HOST]
Baseline = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Another implementation to compare with. Repeat it.")
]
Out = Annotated[Path | None, Option(metavar="DIR", help="Gets a folder for the run. Default: kernelopt-out.")]
Db = Annotated[
    str | None, Option(metavar="PATH|URL", help="The history. Default: SQLite in your data folder.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON value on stdout.")]

FlagGroup = dict[str, tuple[Any, Any]]
"""The type and the option of each flag, by the name of its setting."""

SEARCH: FlagGroup = {
    "model": (str, Option(help="A LiteLLM model name, or files:DIR. With none, no model is called.")),
    "api_base": (str, Option(metavar="URL", help="An OpenAI-compatible server.")),
    "rounds": (int, Option(help="Model rounds. Default: 6.")),
    "trials": (int, Option(help="Tuning trials for the whole run. Default: 16.")),
    "run_minutes": (float, Option(help="After this, a run starts no model round or trial.")),
    "run_dollars": (float, Option(help="What a run's model calls may cost.")),
    "run_tokens": (int, Option(help="The tokens that a run's model calls may use.")),
    "stop_speedup": (float, Option(metavar="X", help="Stop once a kernel has this speed-up.")),
    "stop_floor": (float, Option(metavar="X", help="Ask no model within X times the floor. Default: 1.1.")),
    "parallel": (int, Option(help="Model rounds under way at once. Default: 1.")),
    "prompt_tokens": (int, Option(help="The budget of one prompt. Default: 16,000.")),
    "reply_tokens": (int, Option(help="The limit for one reply. Default: the provider's.")),
    "no_knowledge": (bool, Option("--no-knowledge", help="Put no knowledge cards in prompts.")),
    "no_recall": (
        bool,
        Option("--no-recall", help="Neither quote earlier runs nor start from their best kernel."),
    ),
    "no_draft": (bool, Option("--no-draft", help="Have the model start from scratch.")),
}
RULES: FlagGroup = {
    "strict": (bool, Option("--strict", help="Leave no arithmetic to torch, not even matmul.")),
    "precision": (str, Option(metavar="default|ieee|tf32", help="Where TF32 may be used.")),
    "eval": (bool, Option("--eval", help="Put every module in inference mode.")),
    "fixed_shapes": (bool, Option("--fixed-shapes", help="Check the operator's own shapes only.")),
    "grad": (bool, Option("--grad", help="A kernel is a forward and its backward, for training.")),
    "atol": (float, Option(help="Absolute tolerance, in place of the derived bound.")),
    "rtol": (float, Option(help="Relative tolerance, in place of the derived bound.")),
}
INPUTS: FlagGroup = {
    "input": (
        list[str],
        Option(metavar="SPEC", help="One argument, such as 'bf16[4096,8192]' or 1e-6. Repeat it."),
    ),
    "tensors": (list[Path], Option(metavar="FILE", help="A safetensors file that is one more case.")),
}
LANGUAGE: FlagGroup = {
    "language": (str, Option(metavar="|".join(LANGUAGES), help="The kernel language. Default: triton.")),
    "pypto_python": (Path, Option(metavar="PYTHON", help="Your own hw-native-sys/pypto, for pypto-pl.")),
}
WORKERS: FlagGroup = {
    "device": (str, Option(metavar="N|none", help="The device to use. Default: the first of the target.")),
    "host": (str, _HOST),
    "timeout": (float, Option(metavar="SECONDS", help="Limit for each step of a candidate. Default: 300.")),
}


def with_flags(*groups: FlagGroup) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds flags to a command, ahead of its keyword-only ones. It finds their values in its context."""
    added = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option])
        for group in groups
        for name, (kind, option) in group.items()
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        declared = signature(command).parameters

        @wraps(command)
        def extended(**values: Any) -> None:
            command(**{name: values[name] for name in declared})

        # Typer reads a command's flags from its signature.
        parameters = sorted([*added, *declared.values()], key=lambda parameter: parameter.kind)
        extended.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return extended

    return decorate


def given(context: typer.Context) -> dict[str, Any]:
    """The flags that were given, as settings."""
    from kernelopt.settings import Settings

    flags = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    flags |= {name.removeprefix("no_"): False for name, on in flags.items() if name.startswith("no_") and on}
    return {name: value for name, value in flags.items() if name in Settings.model_fields}
