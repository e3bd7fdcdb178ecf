"""Renders the templates in `prompts/`. A user's folder overrides them file by file."""

from pathlib import Path
from typing import Any

import jinja2

from kernelopt.errors import BadInput
from kernelopt.resources import shipped
from kernelopt.templating import environment


class Prompts:
    def __init__(self, overrides: Path | None) -> None:
        if overrides and not overrides.is_dir():
            raise BadInput(f"prompts folder not found: {overrides}")
        loader = jinja2.FileSystemLoader([*filter(None, [overrides]), shipped("prompts")])
        self._templates = environment(loader, keep_trailing_newline=True)
        self._templates.filters["us"] = "{:,.1f} us".format

    def render(self, name: str, **context: Any) -> str:
        try:
            return self._templates.get_template(f"{name}.md.j2").render(context).strip()
        except jinja2.TemplateError as error:
            raise BadInput(f"the prompt {name}.md.j2 does not render: {error}") from None
