"""A deep agent whose shell and file tools run in a cell. Usage: deep_agent.py MODEL PROMPT"""

import sys

from deepagents import create_deep_agent
from langchain_core.language_models import BaseChatModel

import toolcell
from toolcell.deepagents import CellBackend


def work(model: BaseChatModel | str, prompt: str) -> str:
    with toolcell.Cell(".", mode="acceptEdits") as cell:
        place = f"The project is in {cell.info.workdir}."
        agent = create_deep_agent(model, backend=CellBackend(cell), system_prompt=place)
        state = agent.invoke({"messages": [{"role": "user", "content": prompt}]})
    return str(state["messages"][-1].text)


if __name__ == "__main__":
    print(work(sys.argv[1], sys.argv[2]))
