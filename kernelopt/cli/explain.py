"""`kernelopt explain`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kernelopt.cli import options
from kernelopt.cli.output import out, plain, print_json, reporting
from kernelopt.errors import BadInput, NoDraft

_SHAPING = {name: options.RULES[name] for name in ("strict", "precision", "eval", "fixed_shapes", "grad")}


@options.with_flags(_SHAPING, options.INPUTS)
def explain(
    context: typer.Context,
    path: Annotated[Path, typer.Argument(metavar="OP.py", help="As for `run`.")],
    target: options.Target = None,
    *,
    variant: Annotated[
        str, typer.Option(metavar="NAME", help="Which draft to explain, such as library.")
    ] = "default",
    source: Annotated[bool, typer.Option("--source", help="Print the Triton as well.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show the draft's IR after each pass, and why it has as many kernels as it has."""
    with reporting(as_json):
        from kernelopt.draft.explain import as_text, report_on
        from kernelopt.draft.variants import Drafter
        from kernelopt.launch.pool import torch_alone
        from kernelopt.operators.load import load_operator, read_operator
        from kernelopt.settings import load_settings
        from kernelopt.sites import target_of

        settings = load_settings(**options.given(context))
        chip, file = target_of(settings), read_operator(path, settings)
        with torch_alone(settings.memory_gib) as launcher:
            operator = load_operator(file, launcher, settings, with_graph=True)
        try:
            drafter = Drafter(operator, chip, settings.rules)
            if variant not in (styles := drafter.styles()):
                raise BadInput(f"{file} has no variant {variant} here. It has: {', '.join(styles)}")
            draft = drafter.draft(styles[variant])
        except NoDraft as reason:
            raise BadInput(f"{file} has no draft: {reason}") from None
        timed = [graph for graph in drafter.graphs if graph.timed]
        reports = [report_on(graph, drafter.context(styles[variant])) for graph in timed]
    if as_json:
        about = {"operator": operator.name, "target": chip.name, "variant": variant}
        print_json(about | asdict(draft) | {"graphs": list(map(asdict, reports))})
        return
    out.print(plain(f"{operator.name} for the {chip.title}: {draft.summary}", "bold"))
    for report in reports:
        if len(reports) > 1:
            out.print(plain(f"\n==== if {report.when}" if report.when else "\n==== otherwise", "bold"))
        for line in as_text(report):
            out.print(plain(line, "bold" if line.startswith("== ") else ""))
    if source:
        out.print(plain(f"\n== source\n{draft.source}"))
