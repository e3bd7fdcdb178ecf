import asyncio
import os
import re
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from support import HONEST, KERNELOPT, OPERATORS, ROOT, sql

GOOD = (HONEST / "add_relu.py").read_text()
WORK = {"operator": str(OPERATORS / "small_add_relu.py"), "target": "910b"}


@pytest.mark.slow
def test_an_agent_follows_the_skill(location):
    async def session():
        server = StdioServerParameters(
            command=KERNELOPT[0], args=[*KERNELOPT[1:], "mcp", "--db", location], env=dict(os.environ)
        )
        async with Client(server) as client:

            async def call(tool, **arguments):
                answer = await client.call_tool(tool, arguments)
                assert not answer.is_error, answer.content
                return answer.structured_content or answer.content[0].text

            skill = (ROOT / "skills/kernelopt/SKILL.md").read_text()
            taught = set(re.findall(r"`((?:describe|get|check|tune|search)_[a-z]+)`", skill))
            assert {tool.name for tool in (await client.list_tools()).tools} == taught

            for tool, arguments, says in [
                ("get_draft", WORK | {"operator": "gone.py"}, "operator file not found"),
                ("tune_kernel", WORK, "nothing has passed"),
                ("check_kernel", WORK | {"kernel": GOOD, "parent": 7}, "no round 7"),
            ]:
                refusal = await client.call_tool(tool, arguments)
                assert (refusal.is_error, says in refusal.content[0].text) == (True, True)

            described = await call("describe_operator", **WORK)
            assert all(part in described for part in ("float32[384, 512]", "192 KiB", "Its floor"))
            draft = await call("get_draft", **WORK)
            assert (draft["status"], draft["evidence"], "class ModelNew" in draft["source"]) == (
                "passed",
                "estimated",
                True,
            )

            failed = await call(
                "check_kernel", **WORK, kernel=GOOD.replace("= 1024", "= 65536"), change="a huge tile"
            )
            assert (failed["stage"], failed["round"], failed["best_round"]) == ("compile", 2, 1)
            assert "do not fit in UB" in failed["cards"][0]
            (first, *_) = (await call("search_cards", text=failed["message"], target="910b"))["result"]
            assert first["name"] == "repair/ub-overflow"

            Path("kernel.py").write_text(GOOD + "print('not for the protocol')\n")
            for _ in range(2):
                repaired = await call("check_kernel", **WORK, kernel="kernel.py", lesson="Count the UB first")
                assert (repaired["status"], repaired["round"]) == ("passed", 3)
            tuned = await call("tune_kernel", **WORK, trials=2)
            assert len(tuned["trials"]) == 2
            assert tuned["time_us"] <= min(draft["time_us"], repaired["time_us"])
            assert Path(tuned["kernel"]).with_name("report.md").exists()
            (found,) = (await call("search_history", text="count UB"))["result"]
            assert (found["run"], found["round"]) == (draft["run"], 3)

    asyncio.run(session())
    chain = (
        "SELECT child.number, parent.number FROM rounds child JOIN rounds parent ON child.parent = parent.id"
    )
    assert {(2, 1), (3, 2)} <= set(sql(chain, location))
