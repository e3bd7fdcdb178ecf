"""The forms in which an operator file may give the arguments of a call."""

import inspect
from collections.abc import Callable
from typing import Any

KEYWORDS = "**"
"""The only key of a last item that holds the keyword arguments."""


def as_call(
    method: Callable[..., Any], made: Any, constructor: bool = False
) -> tuple[list[Any], dict[str, Any]]:
    """`made` is a list of arguments, a dict of keywords, or for a constructor both. Few stay keywords."""
    signature = inspect.signature(method)
    args, kwargs = ((), made) if type(made) is dict else split(made)
    if constructor and not kwargs and len(made) == 2 and _is_a_pair(made, signature):
        args, kwargs = made
    if not kwargs:
        return list(args), {}
    bound = signature.bind(None, *args, **kwargs)
    return list(bound.args[1:]), bound.kwargs


def split(arguments: Any) -> tuple[list[Any], dict[str, Any]]:
    if arguments and type(arguments[-1]) is dict and list(arguments[-1]) == [KEYWORDS]:
        return list(arguments[:-1]), arguments[-1][KEYWORDS]
    return list(arguments), {}


def _is_a_pair(made: Any, signature: inspect.Signature) -> bool:
    """Otherwise a list and a dict are the two arguments."""
    if not (type(made[0]) in (list, tuple) and type(made[1]) is dict):
        return False
    return not made[0] or (_binds(signature, *made) and bool(made[1] or not _binds(signature, made, {})))


def _binds(signature: inspect.Signature, args: Any, kwargs: Any) -> bool:
    try:
        signature.bind(None, *args, **kwargs)
    except TypeError:
        return False
    return True
