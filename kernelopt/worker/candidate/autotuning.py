"""Launches an autotuned kernel without timing its configs."""

from typing import Any


def launch_config(tuner: Any, index: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _launch(tuner, tuner.configs[index], args, kwargs)


def launch_first_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """With nothing to time, the first config that the kernel's own pruning leaves is the best."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    tuner.best_config = next(iter(tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs))
    return _launch(tuner, tuner.best_config, args, kwargs)


def _launch(tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if config.pre_hook:
        config.pre_hook({**dict(zip(tuner.arg_names, args, strict=False)), **kwargs, **config.all_kwargs()})
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())
