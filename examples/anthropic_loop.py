#!/usr/bin/env python3
"""A coding agent on the Anthropic SDK, with its tools in a cell.

Needs the `anthropic` and `toolcell` packages, and ANTHROPIC_API_KEY. The cell never sees the key.
"""

import argparse
import json
import sys

import anthropic
from anthropic.types import MessageParam

import toolcell


def show(text: str) -> None:
    """Prints a model's text with control characters escaped, so it cannot drive the terminal."""
    print("".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text))


def ask_the_user(question: toolcell.PermissionRequest) -> bool:
    show(f"{question.name} {json.dumps(question.input)} needs approval: {question.reason}")
    return input("Allow? [y/N] ").strip().lower() == "y"


def run_agent(cell: toolcell.Cell, task: str, model: str, max_steps: int) -> str | None:
    """Returns why the model stopped, or None if it ran out of steps."""
    client = anthropic.Anthropic()
    tools = toolcell.anthropic.tools(cell.tools())
    messages: list[MessageParam] = [{"role": "user", "content": task}]
    for _ in range(max_steps):
        reply = client.messages.create(
            model=model,
            max_tokens=8192,
            system=f"You are a coding agent. The project is in {cell.info.workdir}.",
            tools=tools,
            messages=messages,
        )
        for block in reply.content:
            if block.type == "text":
                show(block.text)
            elif block.type == "tool_use":
                show(f"> {block.name} {json.dumps(block.input)}")
        # A reply that was cut short may hold half a call, which must not run.
        if reply.stop_reason != "tool_use":
            return reply.stop_reason
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": toolcell.anthropic.run(cell, reply.content)})
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", help="the only folder that the agent may change")
    parser.add_argument("task")
    parser.add_argument("--model", default="claude-sonnet-5")
    parser.add_argument("--max-steps", type=int, default=30, help="the most requests to the API")
    args = parser.parse_args()

    approve = ask_the_user if sys.stdin.isatty() else None
    try:
        with toolcell.Cell(args.workdir, mode="acceptEdits", approve=approve) as cell:
            stop_reason = run_agent(cell, args.task, args.model, args.max_steps)
    except (anthropic.APIError, toolcell.ToolcellError) as error:
        sys.exit(str(error))
    if stop_reason is None:
        sys.exit(f"Stopped at the limit of {args.max_steps} steps.")
    if stop_reason != "end_turn":
        sys.exit(f"The model stopped early: {stop_reason}.")


if __name__ == "__main__":
    main()
