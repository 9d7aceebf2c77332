"""An Inspect task whose samples run in cells. Usage: inspect eval inspect_task.py --model MODEL"""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash


@task
def count_lines() -> Task:
    sample = Sample(
        input="How many lines does data.txt have?", target="3", files={"data.txt": "a\nb\nc\n"}
    )
    solver = [use_tools(bash(timeout=60)), generate()]
    return Task(dataset=[sample], solver=solver, scorer=includes(), sandbox="toolcell")
