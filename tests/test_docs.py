"""The docs' links resolve, and their examples do what they show."""

import re
import shutil

import pytest

import kernelopt
from kernelopt.targets import catalog
from support import ROOT

TUTORIAL = ROOT / "experiments/tutorial"
PAGES = [
    *ROOT.glob("*.md"),
    *(page for folder in ("docs", "experiments") for page in (ROOT / folder).rglob("*.md")),
]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    linked = page.parent / path if path else page
    return linked.exists() and (not anchor or anchor in anchors(linked))


def test_every_relative_link_resolves():
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page in PAGES
        if not page.name.endswith(".reply.md")
        for link in re.findall(r"\]\(([^)\s]+)\)", prose(page))
        if "://" not in link and not resolves(page, link)
    ]
    assert not broken, "\n".join(broken)


def test_the_tutorial_quotes_its_files():
    operator, _draft, broken, repaired = code_blocks("docs/tutorial.md", "python")
    for quoted, name in [(operator, "softmax.py"), (broken, "broken.py"), (repaired, "repaired.py")]:
        assert " ".join(quoted.split()) in " ".join((TUTORIAL / name).read_text().split())


def test_the_tutorial_kernel_is_rejected_and_its_repair_passes():
    shown = (ROOT / "docs/tutorial.md").read_text()
    broken, repaired = (
        kernelopt.check(TUTORIAL / "softmax.py", TUTORIAL / name, "910b", device="none")
        for name in ("broken.py", "repaired.py")
    )
    assert (broken.status, broken.stage) == ("rejected", "correctness")
    # The values that it quotes come from a secret seed.
    for line in broken.message.splitlines():
        assert line.partition(" At [")[0] in shown
    assert repaired.status == "passed"
    assert f"{repaired.time_us:.1f} us, {repaired.speedup:.2f}x ({repaired.evidence})" in shown
    assert repaired.domain[0] in shown


@pytest.fixture
def own_configs(tmp_path, monkeypatch):
    configs = shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.setattr(catalog, "shipped", lambda name: tmp_path / name)
    catalog.all_targets.cache_clear()
    yield configs
    catalog.all_targets.cache_clear()


def test_a_target_is_added_as_the_reference_shows(own_configs):
    (table,) = code_blocks("docs/reference/targets.md", "toml")
    with (own_configs / "targets/nvidia.toml").open("a") as file:
        file.write(f"\n{table}")
    target = catalog.find_target("L40S")
    assert (target.vendor, target.arch, target.on_chip_kib) == ("nvidia", "89", {"shared": 99})
