"""A Pydantic AI agent whose one tool runs in a cell. Usage: pydantic_agent.py MODEL PROMPT"""

import asyncio
import sys

from pydantic_ai import Agent, RunContext
from pydantic_ai.models import Model

from toolcell.pydantic_ai import CellWorkspace


async def shell(context: RunContext[None], command: str) -> str:
    """Runs a shell command in the project."""
    result = await context.workspace.run(command, shell=True, timeout=120)
    return f"{result.stdout}{result.stderr}Exit code {result.exit_code}"


async def work(model: Model | str, prompt: str) -> str:
    async with CellWorkspace(".") as workspace:
        result = await Agent(model, tools=[shell]).run(prompt, workspace=workspace)
    return result.output


if __name__ == "__main__":
    print(asyncio.run(work(sys.argv[1], sys.argv[2])))
