"""Settings come from a flag, then a KERNELOPT_* variable, then ./kernelopt.toml, then the default."""

import re
import shlex
from datetime import date, datetime, time, timedelta
from os import PathLike
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, field_validator
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    TomlConfigSettingsSource,
)

from kernelopt.errors import BadInput
from kernelopt.records.exchange import FILES
from kernelopt.records.operator import LanguageName, Precision, Rules, Tolerance, language_of

StrPath = str | PathLike[str]
FILE = Path("kernelopt.toml")
_RULES = ("strict", "precision", "language", "eval", "fixed_shapes", "grad", "atol", "rtol")
# The rounds of one run have to be comparable.
FIXED_FOR_A_RUN = ("target", *_RULES, "input", "tensors", "baseline", "start_from")
BATCH_ONLY = ("name", "jobs", "devices", "ray", "deadline", "batch_dollars", "requests_per_minute", "lease")
_DURATION = re.compile(r"(?:(\d+(?:\.\d+)?)h)?(?:(\d+(?:\.\d+)?)m)?(?:(\d+(?:\.\d+)?)s)?")


def device_numbers(text: str) -> list[int]:
    numbers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"(\d{1,3})(?:-(\d{1,3}))?", part.strip())
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError("should be devices' numbers and ranges, as in 0,2-3")
        numbers += range(int(match[1]), int(match[2] or match[1]) + 1)
    return list(dict.fromkeys(numbers))


def seconds_until(deadline: str) -> float:
    """From a length such as `1h30m`, or the next time that the local clock shows `06:30`."""
    if deadline and (match := _DURATION.fullmatch(deadline)):
        return sum(float(part or 0) * unit for part, unit in zip(match.groups(), (3600, 60, 1), strict=True))
    if match := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::00)?", deadline):
        now = datetime.now()
        then = now.replace(hour=int(match[1]), minute=int(match[2]), second=0, microsecond=0)
        if then <= now:
            then += timedelta(days=1)
        return then.timestamp() - now.timestamp()
    raise ValueError("should be a length such as 8h or 1h30m, or a time of day such as 06:30")


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"should be {expected}")
        return text

    return AfterValidator(check)


_DEVICE = _matching(r"(?i)\d+|none", "a device's number, or 'none'")
_SSH_ADDRESS = _matching(
    r"[^\s-]\S*", "what ssh takes: user@box, ssh://user@box:port or a name from its config"
)
_FOLDER_NAME = _matching(
    r"[^./\x00-\x1f][^/\x00-\x1f]{0,79}", "up to 80 characters, with no '/' and no '.' at the start"
)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="KERNELOPT_", env_ignore_empty=True, toml_file=FILE, extra="forbid", frozen=True
    )

    target: str | None = None
    model: str | None = None
    api_base: str | None = None
    rounds: int = Field(6, ge=0)
    trials: int = Field(16, ge=0)
    run_minutes: float | None = Field(None, gt=0)
    run_dollars: float | None = Field(None, ge=0)
    run_tokens: int | None = Field(None, ge=0)
    stop_speedup: float | None = Field(None, gt=0)
    stop_floor: float = Field(1.1, ge=0)
    """No model round begins once the best kernel is within this many times the floor."""
    parallel: int = Field(1, ge=1, le=32)
    questions: int = Field(3, ge=0, le=16)
    """That a model may ask in one round."""
    prompt_tokens: int = Field(16000, gt=0)
    reply_tokens: int | None = Field(None, gt=0)
    knowledge: bool = True
    recall: bool = True
    draft: bool = True
    regions: bool | None = None
    """Whether `run` cuts its file into regions. None if it does so only for a network."""
    reuse: bool = False
    """A kernel that the history has for this graph is rechecked, in place of drafts and trials."""
    strict: bool = False
    precision: Precision = "default"
    eval: bool = False
    fixed_shapes: bool = False
    grad: bool = False
    atol: float | None = Field(None, ge=0, allow_inf_nan=False)
    rtol: float | None = Field(None, ge=0, allow_inf_nan=False)
    input: tuple[str, ...] = ()
    tensors: tuple[Path, ...] = ()
    baseline: tuple[Path, ...] = ()
    start_from: Path | None = None
    language: LanguageName = "triton"
    pypto_python: Path | None = None
    """The Python of the user's own hw-native-sys/pypto, for `pypto-pl`. It makes `pypto` mean that too."""
    device: Annotated[str, _DEVICE, AfterValidator(lambda text: text.lower())] | None = None
    host: Annotated[str, _SSH_ADDRESS] | None = None
    host_python: str = "python3"
    ssh: str = "ssh"
    time_model: dict[str, dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]]] = {}
    """Constants that replace the shipped ones, for each target."""
    out: Path = Path("kernelopt-out")
    db: str | None = None
    prompts: Path | None = None
    timeout: float = Field(300, gt=0)
    """Seconds for one step of a candidate: a compile, a sample or a timing."""
    memory_gib: float = Field(8, ge=2)
    sandbox: bool = True
    name: Annotated[str, _FOLDER_NAME] | None = None
    jobs: int | None = Field(None, ge=1)
    devices: str | None = None
    ray: str | None = None
    deadline: str | None = None
    batch_dollars: float | None = Field(None, ge=0)
    requests_per_minute: float | None = Field(None, gt=0)
    lease: float = Field(60, ge=1)
    """Seconds without a heartbeat after which a job is taken from its worker."""

    @property
    def has_model_rounds(self) -> bool:
        return bool(self.model and self.rounds)

    @property
    def wants_draft(self) -> bool:
        return self.draft and not self.start_from

    @property
    def reply_folder(self) -> Path | None:
        return Path(self.model.removeprefix(FILES)) if self.model and self.model.startswith(FILES) else None

    def storable(self) -> dict[str, Any]:
        """Those of one run, with absolute paths, and without anything that may hold a password."""
        stored = self.model_dump(mode="json", exclude={"db", *BATCH_ONLY})
        for name in ("tensors", "baseline"):
            stored[name] = [str(path.absolute()) for path in getattr(self, name)]
        for name in ("out", "prompts", "start_from", "pypto_python"):
            stored[name] = stored[name] and str(getattr(self, name).absolute())
        return stored | ({"api_base": None} if set(self.api_base or "") & set("@?") else {})

    @property
    def wanted_device(self) -> str | None:
        """As `device`, but a simulator's name as the target means no device."""
        if not (self.target or "").strip().lower().endswith("sim"):
            return self.device
        if self.device not in (None, "none"):
            raise BadInput(
                f"the target {self.target} stands for no device, so --device {self.device} cannot be used"
            )
        return "none"

    @property
    def rules(self) -> Rules:
        given = self.atol is not None or self.rtol is not None
        tolerance = Tolerance(self.atol or 0.0, self.rtol or 0.0) if given else None
        language = language_of(vars(self))
        return Rules(
            self.precision, self.strict, self.eval, self.fixed_shapes, tolerance, language, self.grad
        )

    @field_validator("target", "device", "db", "name", "devices", "deadline", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, int | Path | date | time) else value

    @field_validator("model")
    @classmethod
    def _with_an_absolute_path(cls, value: str | None) -> str | None:
        if value == FILES:
            raise ValueError(f"should name a folder, as in {FILES}replies")
        return in_folder(value, Path.cwd()) if value else None

    @field_validator("api_base")
    @classmethod
    def _a_url(cls, value: str | None) -> str | None:
        if value and not (urlsplit(value).scheme in ("http", "https") and urlsplit(value).hostname):
            raise ValueError("should be a URL, as in http://localhost:8000/v1")
        return value

    @field_validator("ssh")
    @classmethod
    def _a_command(cls, value: str) -> str:
        if not shlex.split(value):
            raise ValueError("should be a command")
        return value

    @field_validator("devices", "deadline")
    @classmethod
    def _parsable(cls, value: str | None, info: ValidationInfo) -> str | None:
        parse = device_numbers if info.field_name == "devices" else seconds_until
        if value is not None:
            parse(value)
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


def in_folder(model: str, root: Path) -> str:
    """With the path of `files:DIR` taken from `root`."""
    folder = model.removeprefix(FILES)
    return f"{FILES}{root / Path(folder).expanduser()}" if model.startswith(FILES) else model


def judged_as(stored: dict[str, Any]) -> dict[str, Any]:
    """Of a stored run's settings, those that decide how its candidates are judged."""
    return {name: stored.get(name) for name in FIXED_FOR_A_RUN}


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
        # A URL can hold a password.
        subject = name if name == "api_base" else f"{name} = {first['input']!r}"
        raise BadInput(f"{subject}: {reason}") from None
    except (ValueError, OSError) as error:
        raise BadInput(f"cannot read {FILE}: {error}") from None
