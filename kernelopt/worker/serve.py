"""A worker's main loop."""

import dataclasses
import faulthandler
import json
import pickle
import socket
import traceback
from importlib import import_module
from typing import Any

from kernelopt.errors import KerneloptError
from kernelopt.records import wire


def serve(role: str, channel: socket.socket) -> None:
    faulthandler.enable(all_threads=False)
    held = None
    while True:
        method, args, kwargs = pickle.loads(wire.receive(channel))
        answer: dict[str, Any]
        try:
            if method == "__init__":
                module, name = role.split(":")
                held = getattr(import_module(f"kernelopt.{module}"), name)(**kwargs)
                answer = {"result": None}
            else:
                answer = {"result": getattr(held, method)(*args, **kwargs)}
            encoded = json.dumps(answer, default=dataclasses.asdict)
        except KerneloptError as error:
            encoded = json.dumps({"error": type(error).__name__, "message": str(error)})
        except Exception:  # noqa: BLE001 - reported to the orchestrator, which fails the call
            encoded = json.dumps({"error": "unexpected", "message": traceback.format_exc(limit=-4)})
        wire.send(channel, encoded.encode())
