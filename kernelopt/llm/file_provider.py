"""`--model files:DIR`: prompts and replies as files."""

import codecs
import re
from pathlib import Path

from kernelopt.errors import BadInput, EnvironmentTrouble, Paused
from kernelopt.operators.files import read_bounded
from kernelopt.records.exchange import FILES, Completion, ModelRequest
from kernelopt.records.operator import Operator
from kernelopt.records.target import Target


class FileProvider:
    def __init__(self, name: str, operator: Operator, target: Target) -> None:
        self.name, self._folder = name, Path(name.removeprefix(FILES))
        # Nothing of the run is in the names, so that another run can replay the replies.
        title = re.sub(r"[^\w.-]", "_", operator.name)[:60]
        self._stem = f"{title}-{target.name}-{operator.identity[:6]}"

    def complete(self, request: ModelRequest) -> Completion:
        """Raises Paused until the reply is there."""
        prompt = self._folder / f"{self._stem}-{request.name}.prompt.md"
        reply = self._folder / f"{self._stem}-{request.name}.reply.md"
        text = _read(reply)
        # A replay leaves the recorded prompt as it was, and works in a folder that cannot be written.
        if not text.strip():
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                prompt.write_text(f"{request.prompt}\n", encoding="utf-8", errors="replace")
            except OSError as error:
                raise EnvironmentTrouble(f"cannot write the prompt {prompt}: {error.strerror}") from None
            raise Paused({str(prompt): str(reply)})
        return Completion(text, cut_off=False, prompt_tokens=0, reply_tokens=0, cost_usd=None)


def _read(path: Path) -> str:
    data = read_bounded(path, "the reply", "reply") or b""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"the reply {path} is not UTF-8 text. Save it as that, and go on") from None
