"""Settings come from a flag, then a KERNELOPT_* variable, then ./kernelopt.toml, then the default."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    TomlConfigSettingsSource,
)

from kernelopt.errors import BadInput
from kernelopt.records.operator import Precision, Rules, Tolerance

_FILE = "kernelopt.toml"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="KERNELOPT_", env_ignore_empty=True, toml_file=_FILE, extra="forbid", frozen=True
    )

    target: str | None = None
    model: str | None = None
    api_base: str | None = None
    rounds: int = Field(6, ge=0)
    trials: int = Field(16, ge=0)
    draft: bool = True
    strict: bool = False
    precision: Precision = "default"
    eval: bool = False
    fixed_shapes: bool = False
    atol: float | None = Field(None, ge=0, allow_inf_nan=False)
    rtol: float | None = Field(None, ge=0, allow_inf_nan=False)
    input: tuple[str, ...] = ()
    tensors: tuple[Path, ...] = ()
    language: Literal["triton"] = "triton"
    device: str | None = None
    out: Path = Path("kernelopt-out")
    db: str | None = None
    prompts: Path | None = None
    timeout: float = Field(300, gt=0)
    """Seconds for one step of a candidate: a compile, a sample or a timing."""
    memory_gib: float = Field(8, ge=2)
    sandbox: bool = True

    @property
    def rules(self) -> Rules:
        given = self.atol is not None or self.rtol is not None
        tolerance = Tolerance(self.atol or 0.0, self.rtol or 0.0) if given else None
        return Rules(self.precision, self.strict, self.eval, self.fixed_shapes, tolerance)

    @field_validator("target", "device", "db", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, int | Path) else value

    @field_validator("device")
    @classmethod
    def _card_or_none(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"\d+|none", value.lower()):
            raise ValueError("should be a card's number, or 'none'")
        return value and value.lower()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, TomlConfigSettingsSource(settings_cls)


def load_settings(**given: Any) -> Settings:
    """None stands for a flag that was not given."""
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        name = first["loc"][0]
        if first["type"] == "extra_forbidden":
            raise BadInput(
                f"unknown setting '{name}'. Settings: {', '.join(Settings.model_fields)}"
            ) from None
        reason = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise BadInput(f"{name} = {first['input']!r}: {reason}") from None
    except (ValueError, OSError) as error:
        raise BadInput(f"cannot read {_FILE}: {error}") from None
