"""Calls a model through LiteLLM."""

import os
import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from kernelopt.errors import EnvironmentTrouble
from kernelopt.records.rounds import Completion

_RETRIES = 4
_TIMEOUT_SECONDS = 900


Meter = Callable[[Callable[[], Completion]], Completion]
"""Makes a call when the budget and the rate that it keeps allow one."""


class Client:
    def __init__(self, model: str, api_base: str | None, meter: Meter | None = None) -> None:
        self.model, self._api_base, self._meter = model, api_base, meter

    def complete(self, system: str, user: str) -> Completion:
        # LiteLLM is loaded first, so that the call goes out at the moment that the meter allows.
        call = partial(self._call, self._litellm, system, user)
        return self._meter(call) if self._meter else call()

    def _call(self, litellm: Any, system: str, user: str) -> Completion:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        try:
            # No temperature and no token limit: reasoning models refuse them.
            response = litellm.completion(
                messages=messages, max_retries=_RETRIES, timeout=_TIMEOUT_SECONDS, **self._route()
            )
            choice = response.choices[0]
        except Exception as error:  # noqa: BLE001 - each provider fails in its own way, and all stop the run
            reason = _without_secrets(str(error).strip().split("\nTraceback")[0])[:600]
            raise EnvironmentTrouble(f"the model {self.model} could not be called: {reason}") from None
        usage = getattr(response, "usage", None)
        return Completion(
            text=(choice.message.content or "").encode(errors="replace").decode(),
            cut_off=choice.finish_reason == "length",
            prompt_tokens=getattr(usage, "prompt_tokens", 0) or 0,
            reply_tokens=getattr(usage, "completion_tokens", 0) or 0,
            # LiteLLM gives 0 for some models whose price it does not know.
            cost_usd=response._hidden_params.get("response_cost") or None,
        )

    def _route(self) -> dict[str, Any]:
        if not self._api_base:
            return {"model": self.model}
        provider = self.model.partition("/")[0]
        model = (
            self.model
            if "/" in self.model and provider in self._litellm.provider_list
            else f"openai/{self.model}"
        )
        # A local server wants no key, but the OpenAI client insists on one.
        keyless = model.startswith("openai/") and not os.environ.get("OPENAI_API_KEY")
        return {"model": model, "api_base": self._api_base, **({"api_key": "none"} if keyless else {})}

    @cached_property
    def _litellm(self) -> Any:
        # Without these it downloads a price table, and loads any .env file that it can find.
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
        import litellm

        litellm.suppress_debug_info = True
        return litellm


def _without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= 8 and re.search("KEY|TOKEN|SECRET|PASSWORD", name):
            text = text.replace(value, f"${name}")
    return text
