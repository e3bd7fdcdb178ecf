"""Flags that several commands share."""

from typing import Annotated

import typer

Target = Annotated[str | None, typer.Option(help="The chip, such as 910b or h100. See `kernelopt targets`.")]
Strict = Annotated[
    bool | None, typer.Option("--strict", help="Allow no library matmul, convolution or attention.")
]
Precision = Annotated[str | None, typer.Option(metavar="default|ieee|tf32", help="Where TF32 may be used.")]
Language = Annotated[str | None, typer.Option(metavar="triton", help="The kernel language.")]
Device = Annotated[
    str | None, typer.Option(metavar="N|none", help="The card to use. Default: the first of the target.")
]
Timeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Limit for each step of a candidate. Default: 300.")
]
Db = Annotated[
    str | None, typer.Option(metavar="PATH|URL", help="The history. Default: SQLite in your data folder.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value on stdout.")]
