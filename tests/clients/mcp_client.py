"""Uses `wf mcp` through the official SDK, as a coding agent would: mcp_client.py WF."""

import asyncio
import os
import sys
from pathlib import Path

from mcp import ClientSession, StdioServerParameters, stdio_client

DRAFT = """
tasks:
  - {id: paid, shell: note once}
  - {id: last, depends_on: paid, %s}
outputs: {text: $.tasks.last.outputs.stdout}
"""


async def main():
    server = StdioServerParameters(command=sys.argv[1], args=["mcp", "flow.yaml"], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        tools = {tool.name: tool for tool in (await session.list_tools()).tools}
        assert list(tools) == ["greet", "schema", "validate", "run", "status", "resume", "cancel"]
        assert tools["greet"].input_schema["required"] == ["name"] and "8642" not in str(tools["greet"])

        async def call(tool, fails=False, /, **arguments):
            result = await session.call_tool(tool, arguments)
            assert bool(result.is_error) == fails, result
            return result.structured_content or result.content[0].text

        async def ended(report):
            while report["status"] == "running":
                report = await call("status", run_id=report["run_id"])
            return report

        assert (await ended(await call("greet", name="ada")))["outputs"] == {"text": "hello ada"}
        assert "did you mean `name`" in await call("greet", True, nam="ada")
        assert '"triggers"' in await call("schema")
        assert "inside the project" in await call("validate", True, file="../bin/note")

        Path("new.yaml").write_text(DRAFT % "shel: x")
        assert "did you mean `shell`" in str(await call("validate", file="new.yaml"))
        Path("new.yaml").write_text(DRAFT % "shell: gate go; exit 9")
        assert (await call("validate", file="new.yaml"))["valid"]
        started = await call("run", file="new.yaml", wait=0)
        (Path(os.environ["SCRATCH"]) / "go").touch()
        failed = await ended(started)
        assert (started["status"], failed["status"], list(failed["tasks"])) == ("running", "failed", ["last"])
        Path("new.yaml").write_text(DRAFT % "shell: echo mended")
        assert (await ended(await call("resume", run_id=failed["run_id"], changed=True)))["outputs"] == {
            "text": "mended"
        }


asyncio.run(main())
