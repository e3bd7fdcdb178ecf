"""Jinja, set up alike for prompts, reports and pages."""

from typing import Any

import jinja2

from kernelopt.records.text import markdown, printable, standing, time_model_name


def environment(loader: jinja2.BaseLoader, **options: Any) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, **options
    )
    templates.filters |= {"markdown": markdown, "printable": printable, "time_model_name": time_model_name}
    templates.filters["standing"] = standing
    templates.filters["us"] = "{:,.1f}".format
    return templates
