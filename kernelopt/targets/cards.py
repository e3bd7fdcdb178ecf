"""Finding the card to measure on."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock

from kernelopt.errors import EnvironmentTrouble
from kernelopt.records.target import Target


@dataclass(frozen=True)
class Card:
    uuid: str
    name: str

    def is_a(self, target: Target) -> bool:
        return target.name in self.name.lower().replace("-", " ").split()

    def lock(self) -> BaseFileLock:
        """Keeps this user's runs from timing on the card at once."""
        return FileLock(Path(tempfile.gettempdir()) / f"kernelopt-{os.getuid()}-{self.uuid}.lock")


def visible_cards() -> list[Card]:
    """NVIDIA cards, in the order of CUDA_VISIBLE_DEVICES where that is set."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    except subprocess.SubprocessError:
        return []
    rows = [line.split(", ", 2) for line in listing.splitlines() if line.count(", ") >= 2]
    cards = {index: Card(uuid, name) for index, uuid, name in rows}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return list(cards.values())
    wanted = [entry.strip() for entry in visible.split(",") if entry.strip()]
    return [
        card
        for entry in wanted
        for index, card in cards.items()
        if entry == index or card.uuid.startswith(entry)
    ]


def npu_present() -> bool:
    return any(Path("/dev").glob("davinci[0-9]*"))


def choose_card(target: Target, device: str | None) -> Card | None:
    if device == "none":
        return None
    if target.vendor != "nvidia":
        if device is None:
            return None
        raise EnvironmentTrouble(
            f"--device {device}: kernelopt cannot run on {target.title} cards yet. "
            "Leave --device out to compile for the chip and check values on the CPU"
        )
    cards = visible_cards()
    if device is None:
        return next((card for card in cards if card.is_a(target)), None)
    if int(device) >= len(cards):
        raise EnvironmentTrouble(f"--device {device}: no such card; {len(cards)} NVIDIA cards are visible")
    card = cards[int(device)]
    if not card.is_a(target):
        raise EnvironmentTrouble(f"--device {device} is an {card.name}, but the target is {target.title}")
    return card
