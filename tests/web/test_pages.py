import shutil
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

from kernelopt.history.database import Database
from kernelopt.history.journal import SqlJournal
from kernelopt.records.network import CutResult, NetworkResult, RegionResult
from kernelopt.records.operator import Source
from kernelopt.targets.catalog import find_target
from sample_history import HOSTILE, fill, play
from services import require
from support import cli, serving

PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    require(program, "Chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


def status_of(address, **more):
    try:
        return urllib.request.urlopen(urllib.request.Request(address, **more)).status
    except urllib.error.HTTPError as error:
        return error.code


def test_a_network_shows_each_region_before_and_after(browser, database):
    row = {"calls": 64, "floor_us": 10.0, "places": (HOSTILE,), "run": None}
    regions = (
        RegionResult(
            operator="norm", share=0.4, speedup=4.0, kept=True, before_us=400.0, after_us=100.0, **row
        ),
        RegionResult(
            operator="linear", share=0.5, reason="torch is faster", before_us=500.0, after_us=500.0, **row
        ),
    )
    times = {"time_us": 700.0, "baseline_us": {"eager": 1000.0}, "speedup": 1.43, "floor_us": 30.0}
    cuts = (CutResult("roll", "the draft does not cover it", 2, 0.1, ()),)
    journal = SqlJournal(database, "abcdef0123456789")
    journal.start_network(Source("/net.py", ""), ["float32[4]"], find_target("910b"), "estimated", "", {})
    journal.set_network(
        NetworkResult(status="passed", evidence="estimated", regions=regions, cuts=cuts, **times)
    )
    journal.set_status("passed")
    page = browser.new_page()
    with serving(database.location) as address:
        page.goto(f"{address}/runs")
        assert "≈ 1.43×" in page.locator("tr", has_text="net").inner_text()
        page.goto(f"{address}/runs/abcdef01")
        norm, linear = (page.locator("#regions tr", has_text=name) for name in ("norm", "linear"))
        assert all(text in norm.inner_text() for text in ("≈ 400.0 µs", "≈ 100.0 µs", "kept"))
        widths = [
            [bar.bounding_box()["width"] for bar in row.locator("rect").all()] for row in (norm, linear)
        ]
        assert [before / after for before, after in widths] == pytest.approx([4, 1], rel=0.02)
        assert "does not cover" in page.locator("#cuts").inner_text()
        assert not page.locator("main script, main img").count()


def test_the_morning_after(browser, database):
    first, _, running = fill(database)
    page, requested, complaints = browser.new_page(), [], []
    page.set_default_timeout(PATIENCE_MS)
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    with serving(database.location) as address:
        page.goto(address)
        softmax, matmul = (page.locator("tr", has_text=name) for name in ("softmax", "matmul"))
        assert "≈ 40.0 µs" in softmax.inner_text()
        assert "20%" in softmax.locator(".gain").inner_text()
        assert ("≈" in matmul.inner_text(), "25.0 µs" in matmul.inner_text()) == (False, True)
        dashes = [
            row.locator("polyline").evaluate("line => getComputedStyle(line).strokeDasharray")
            for row in (softmax, matmul)
        ]
        assert dashes[0] != dashes[1] == "none"

        page.get_by_label("Target").select_option("h100")
        page.get_by_role("button", name="Filter").click()
        expect(softmax).to_have_count(0, timeout=PATIENCE_MS)

        page.get_by_label("Search").fill("溢出")
        page.keyboard.press("Enter")
        page.get_by_role("link", name="softmax for 910b3, round 3").click()
        assert page.locator("#diff ins").inner_text() == "+BLOCK = 3"
        page.get_by_text("Prompt", exact=True).click()
        shown = page.locator("main").inner_text()
        for part in (
            "Double-buffering needs room",
            "96 of 192 KiB",
            "Bound by load",
            "BLOCK=512",
            "prompt 减小",
        ):
            assert part in shown

        page.get_by_role("link", name="softmax for 910b3").click()
        page.wait_for_selector("#tree")
        assert page.locator("#tree .branch").all_text_contents() == ["1", "├ 2", "│ └ 3", "└ 4"]
        heights = page.locator(".chart circle").evaluate_all("all => all.map(each => each.cy.baseVal.value)")
        assert heights[1] < heights[0] < heights[2]
        assert {"eager 1.00×", "floor 10.00×"} <= set(page.locator(".chart text").all_text_contents())

        for path in (f"/runs/{first.run}", f"/runs/{first.run[:6]}/4", "/search?q=<script>"):
            page.goto(address + path)
            assert HOSTILE.replace("\x1b", "?") in page.locator("main").inner_text()
            assert page.locator("main script").count() == 0

        page.get_by_role("link", name="Failures").click()
        assert page.locator("tr", has_text="ub overflow").inner_text().split()[:3] == ["1", "1", "compile"]
        page.get_by_role("link", name="Batches").click()
        page.get_by_role("link", name="night <b>2</b>").click()
        assert "passed" in page.locator("tr", has_text="softmax.py").inner_text()

        page.goto(f"{address}/runs/{running.run}")
        play(running, 12.5, "a round that has just ended", evidence="measured")
        running.set_status("passed")
        expect(page.locator("#status")).to_have_text("passed", timeout=PATIENCE_MS)
        assert "12.5 µs" in page.locator("#tree").inner_text()
        page.close()
    assert [each for each in requested if not each.startswith(address)] == complaints == []


def test_it_is_read_only_local_and_waits_for_its_history(tmp_path):
    with serving("later.db") as address:
        assert [status_of(address + path) for path in ("/", "/runs", "/batches", "/failures", "/search")] == [
            200
        ] * 5
        assert not (tmp_path / "later.db").exists()
        first, *_ = fill(Database("later.db"))
        wanted = {
            f"/runs/{first.run}/2": 200,
            f"/runs/{first.run}/9": 404,
            "/runs/zz": 404,
            "/batches/%00": 404,
        }
        wanted |= {"/?since=never": 400, "/?page=0": 400, "/docs": 404}
        assert {path: status_of(address + path) for path in wanted} == wanted
        assert status_of(address, method="POST") == 405
        assert status_of(address, headers={"Host": "elsewhere.example"}) == 403
        taken = cli("serve", "--port", address.rpartition(":")[2])
        assert (taken.returncode, "cannot listen" in taken.stderr) == (3, True)
