"""Makes a plain function of `forward`'s body: what it reads from the module becomes a parameter."""

import re
from collections.abc import Collection

from kernelopt.draft.text import Names
from kernelopt.records.forward import FROM_SELF, parsed_parameters

# Text stays as it is, so that a message still names `self.weight`.
_PIECES = re.compile(rf"""("(?:[^"\\]|\\.)*"|'[^']*')|{FROM_SELF.pattern}""")


def parameter_names(signature: str) -> list[str]:
    arguments = parsed_parameters(signature)
    every = [
        *arguments.posonlyargs,
        *arguments.args,
        arguments.vararg,
        *arguments.kwonlyargs,
        arguments.kwarg,
    ]
    return [parameter.arg for parameter in every[1:] if parameter]


def without_self(
    body: list[str], weights: Collection[str], taken: set[str]
) -> tuple[list[str], dict[str, str]]:
    """The body, and the name that it has for each path such as `self.norm.weight`."""
    text = "\n".join(body)
    paths = list(dict.fromkeys(_path(found[0], weights) for found in _PIECES.finditer(text) if not found[1]))
    # The usual `weight = self.weight.contiguous()` can keep its name.
    copies = dict(re.findall(r"^(\w+) = (self\S+)\.contiguous\(\)$", text, re.M))
    own = {path: name for name, path in copies.items() if len(re.findall(rf"^ *{name} = ", text, re.M)) == 1}
    fresh = Names({*taken, *re.findall(r"(?<![\w.])\w+(?!\w*=)", text)}).fresh
    names = {}
    for path in sorted(paths, key=lambda path: path not in weights):
        changed = f"{path}.copy_(" in text
        wish = re.sub(r"\W+", "_", path.removeprefix("self.")).strip("_")
        names[path] = own[path] if path in own and not changed else fresh(wish)

    def renamed(found: re.Match[str]) -> str:
        path = "" if found[1] else _path(found[0], weights)
        return names.get(path, "") + found[0][len(path) :]

    return _PIECES.sub(renamed, text).split("\n"), names


def _path(chain: str, weights: Collection[str]) -> str:
    """Of the weight or the attribute that the chain begins with."""
    held = (path for path in weights if re.match(rf"{re.escape(path)}(?!\w)", chain))
    return next(held, None) or re.sub(r"(\[\d+\])+$", "", chain)
