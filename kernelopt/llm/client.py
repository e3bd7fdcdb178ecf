"""Calls a model through LiteLLM."""

import os
import random
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from kernelopt.errors import EnvironmentTrouble, ModelUnusable
from kernelopt.records.exchange import Completion, ModelRequest
from kernelopt.records.progress import Progress
from kernelopt.settings import Settings

_WAITS_SECONDS = (1, 2, 4, 8, 16)
_LONGEST_WAIT_SECONDS = 120
_JITTER = 0.75, 1.25
_TIMEOUT_SECONDS = 900
_LONGEST_REASON = 600
# A short key is a local server's placeholder, and may well be a word in a reply's code.
_SHORTEST_SECRET_IN_REPLY, _SHORTEST_SECRET_IN_ERROR = 16, 6
_SECRET = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_\w*)?$")

Meter = Callable[[Callable[[], Completion]], Completion]
"""Makes a call when the budget and the rate that it keeps allow one."""


class _TransientError(EnvironmentTrouble):
    """A failure that is worth a retry."""

    wait_seconds = 0.0


class Client:
    def __init__(self, settings: Settings, progress: Progress, meter: Meter | None = None) -> None:
        """Raises ModelUnusable if the name has no provider, or the provider has no key."""
        self.name, self._api_base = str(settings.model), settings.api_base
        self._progress, self._meter = progress, meter or (lambda call: call())
        progress.doing("loading LiteLLM")
        # Without these it downloads a price table, and loads any .env file that it can find.
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
        import litellm

        litellm.suppress_debug_info = True
        self._litellm: Any = litellm
        # No temperature, and no token limit unless one is asked for: reasoning models refuse them.
        self._options = self._route()
        if settings.reply_tokens:
            self._options["max_tokens"] = settings.reply_tokens
        if "claude" in self.name.lower() and not self._options["model"].startswith("openai/"):
            # Other providers cache the start of a prompt unasked.
            self._options["cache_control_injection_points"] = [{"location": "message", "role": "system"}]

    def complete(self, request: ModelRequest) -> Completion:
        call = partial(self._call, request)
        for usual in _WAITS_SECONDS:
            try:
                return self._meter(call)
            except _TransientError as trouble:
                # Workers that were refused together should not come back together.
                backoff = usual * random.uniform(*_JITTER)
                seconds = min(trouble.wait_seconds, _LONGEST_WAIT_SECONDS) or backoff
                self._progress.say(f"Trying again in {seconds:.0f} s: {trouble}")
                time.sleep(seconds)
        return self._meter(call)

    def _call(self, request: ModelRequest) -> Completion:
        messages = [{"role": "system", "content": request.system}, {"role": "user", "content": request.user}]
        try:
            response = self._litellm.completion(
                messages=messages, max_retries=0, timeout=_TIMEOUT_SECONDS, **self._options
            )
            choice = response.choices[0]
        except Exception as error:  # noqa: BLE001 - each provider fails in its own way
            raise self._trouble(error) from None
        usage = getattr(response, "usage", None)
        text = (choice.message.content or "").encode(errors="replace").decode()
        return Completion(
            text=self._without_secrets(text, _SHORTEST_SECRET_IN_REPLY),
            cut_off=choice.finish_reason == "length",
            prompt_tokens=getattr(usage, "prompt_tokens", 0) or 0,
            reply_tokens=getattr(usage, "completion_tokens", 0) or 0,
            # LiteLLM gives 0 for some models whose price it does not know.
            cost_usd=response._hidden_params.get("response_cost") or None,
        )

    def _trouble(self, error: Exception) -> EnvironmentTrouble:
        reason = str(error).strip().split("\nTraceback")[0]
        reason = self._without_secrets(reason, _SHORTEST_SECRET_IN_ERROR)[:_LONGEST_REASON]
        message = f"the model {self.name} could not be called: {reason}"
        status = getattr(error, "status_code", 0)
        if re.search(r"context.(window|length|size)", reason, re.I):
            return EnvironmentTrouble(f"{message}\nA smaller --prompt-tokens makes prompts shorter")
        # LiteLLM gives a missing key and an empty account the status of a transient failure.
        lasting = re.search(r"api[_ ]key|credentials|insufficient_quota|current quota", reason, re.I)
        if status in (401, 404) or (lasting and "rate limit" not in reason.lower()):
            return ModelUnusable(message)
        if status not in (408, 429, *range(500, 600)):
            return EnvironmentTrouble(message)
        trouble = _TransientError(message)
        asked = (getattr(error, "litellm_response_headers", None) or {}).get("retry-after", "")
        trouble.wait_seconds = float(asked) if re.fullmatch(r"\d+(\.\d+)?", asked) else 0.0
        return trouble

    def _route(self) -> dict[str, Any]:
        if not self._api_base:
            self._require_provider()
            return {"model": self.name}
        has_provider = "/" in self.name and self.name.partition("/")[0] in self._litellm.provider_list
        model = self.name if has_provider else f"openai/{self.name}"
        # A local server wants no key, but the OpenAI client insists on one.
        keyless = model.startswith("openai/") and not os.environ.get("OPENAI_API_KEY")
        return {"model": model, "api_base": self._api_base, **({"api_key": "none"} if keyless else {})}

    def _require_provider(self) -> None:
        try:
            provider = self._litellm.get_llm_provider(self.name)[1]
        except self._litellm.BadRequestError:
            raise ModelUnusable(
                f"LiteLLM knows no model {self.name}. Put its provider first, as in openai/{self.name}, "
                "or name its server with --api-base"
            ) from None
        # Some providers also sign in by a role or a token, which only a call can test.
        key = f"{provider.upper()}_API_KEY"
        other_way = any(name.startswith(f"{provider.upper()}_") for name in os.environ)
        if not other_way and self._litellm.validate_environment(self.name)["missing_keys"] == [key]:
            raise ModelUnusable(f"the model {self.name} needs a key in {key}")

    def _without_secrets(self, text: str, shortest: int) -> str:
        secrets = {value: f"${name}" for name, value in os.environ.items() if _SECRET.search(name)}
        address = urlsplit(self._api_base or "")
        for value in (address.password or "", *(value for _, value in parse_qsl(address.query))):
            secrets |= dict.fromkeys((value, unquote(value)), "***")
        for value in sorted(secrets, key=len, reverse=True):
            if len(value) >= shortest:
                text = text.replace(value, secrets[value])
        return text
