"""Settings come from a flag, then a KERNELOPT_* variable, then ./kernelopt.toml, then the default."""

import re
from datetime import date, datetime, time, timedelta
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
from kernelopt.records.rounds import Budget

_FILE = "kernelopt.toml"
# The rounds of one run have to be comparable.
FIXED_FOR_A_RUN = (
    "target",
    "strict",
    "precision",
    "language",
    "eval",
    "fixed_shapes",
    "atol",
    "rtol",
    "input",
    "tensors",
)
FOR_A_WHOLE_BATCH = (
    "name",
    "jobs",
    "devices",
    "ray",
    "deadline",
    "batch_dollars",
    "requests_per_minute",
    "lease",
)
_DURATION = re.compile(r"(?:(\d+(?:\.\d+)?)h)?(?:(\d+(?:\.\d+)?)m)?(?:(\d+(?:\.\d+)?)s)?")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="KERNELOPT_", env_ignore_empty=True, toml_file=_FILE, extra="forbid", frozen=True
    )

    target: str | None = None
    model: str | None = None
    api_base: str | None = None
    rounds: int = Field(6, ge=0)
    trials: int = Field(16, ge=0)
    run_minutes: float | None = Field(None, gt=0)
    run_dollars: float | None = Field(None, ge=0)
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
    name: str | None = None
    jobs: int | None = Field(None, ge=1)
    devices: str | None = None
    ray: str | None = None
    deadline: str | None = None
    batch_dollars: float | None = Field(None, ge=0)
    requests_per_minute: float | None = Field(None, gt=0)
    lease: float = Field(60, ge=1)
    """Seconds without a heartbeat after which a job is taken from its worker."""

    @property
    def budget(self) -> Budget:
        return Budget(self.rounds, self.trials, self.run_minutes, self.run_dollars)

    def storable(self) -> dict[str, Any]:
        """A run's own, with absolute paths, and without anything that may hold a password."""
        stored = self.model_dump(mode="json", exclude={"db", *FOR_A_WHOLE_BATCH})
        stored |= {"out": str(self.out.absolute()), "prompts": self.prompts and str(self.prompts.absolute())}
        stored["tensors"] = [str(path.absolute()) for path in self.tensors]
        return stored | ({"api_base": None} if set(self.api_base or "") & set("@?") else {})

    @property
    def rules(self) -> Rules:
        given = self.atol is not None or self.rtol is not None
        tolerance = Tolerance(self.atol or 0.0, self.rtol or 0.0) if given else None
        return Rules(self.precision, self.strict, self.eval, self.fixed_shapes, tolerance)

    @field_validator("target", "device", "db", "name", "devices", "deadline", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, int | Path | date | time) else value

    @field_validator("device")
    @classmethod
    def _card_or_none(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"\d+|none", value.lower()):
            raise ValueError("should be a card's number, or 'none'")
        return value and value.lower()

    @field_validator("name")
    @classmethod
    def _a_folder_name(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"[^./\x00-\x1f][^/\x00-\x1f]{0,79}", value):
            raise ValueError("should be up to 80 characters, with no '/' and no '.' at the start")
        return value

    @field_validator("devices")
    @classmethod
    def _card_list(cls, value: str | None) -> str | None:
        if value is not None:
            card_numbers(value)
        return value

    @field_validator("deadline")
    @classmethod
    def _a_deadline(cls, value: str | None) -> str | None:
        if value is not None:
            seconds_until(value)
        return value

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


def card_numbers(text: str) -> list[int]:
    numbers: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"(\d{1,3})(?:-(\d{1,3}))?", part.strip())
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise ValueError("should be cards' numbers and ranges, as in 0,2-3")
        numbers += range(int(found[1]), int(found[2] or found[1]) + 1)
    return list(dict.fromkeys(numbers))


def seconds_until(deadline: str) -> float:
    """From a length such as `1h30m`, or the next time that the local clock shows `06:30`."""
    if deadline and (found := _DURATION.fullmatch(deadline)):
        return sum(float(part or 0) * unit for part, unit in zip(found.groups(), (3600, 60, 1), strict=True))
    if found := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::00)?", deadline):
        now = datetime.now()
        then = now.replace(hour=int(found[1]), minute=int(found[2]), second=0, microsecond=0)
        return (then + timedelta(days=then <= now)).timestamp() - now.timestamp()
    raise ValueError("should be a length such as 8h or 1h30m, or a time of day such as 06:30")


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
