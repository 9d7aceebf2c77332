import base64
import json

import pytest
from anthropic.types import TextBlock, ToolUseBlock
from openai.types.chat import ChatCompletionMessageFunctionToolCall
from openai.types.responses import ResponseFunctionToolCall

import toolcell
from support import PNG

ECHO = {"command": "echo hi"}
ENCODED_PNG = base64.b64encode(PNG).decode()


def tool_use(name, tool_input):
    return {"type": "tool_use", "id": "use_1", "name": name, "input": tool_input}


def chat_call(name, arguments):
    return {"type": "function", "id": "call_1", "function": {"name": name, "arguments": arguments}}


def response_call(name, arguments):
    return {"type": "function_call", "call_id": "call_1", "name": name, "arguments": arguments}


def test_definitions_have_each_apis_shape(cell):
    (bash,) = tools = [tool for tool in cell.tools() if tool.name == "Bash"]
    named = {"name": "Bash", "description": bash.description}
    function = {**named, "parameters": bash.input_schema}
    assert toolcell.anthropic.tools(tools) == [{**named, "input_schema": bash.input_schema}]
    assert toolcell.openai.chat_tools(tools) == [{"type": "function", "function": function}]
    assert toolcell.openai.responses_tools(tools) == [
        {"type": "function", "strict": False, **function}
    ]


def test_anthropic_blocks_run_as_objects_and_as_dicts(cell):
    content = [
        TextBlock(type="text", text="Let me see."),
        ToolUseBlock(**tool_use("Bash", ECHO)),
        tool_use("Bash", {"command": "exit 3"}),
        tool_use("NoSuchTool", {}),
        tool_use("Bash", {"command": "\ud800"}),
        tool_use("Bash", {"command": "echo"}),
    ]
    results = toolcell.anthropic.run(cell, content)
    assert results[0] == {
        "type": "tool_result",
        "tool_use_id": "use_1",
        "content": [{"type": "text", "text": "hi\n"}],
        "is_error": False,
    }
    assert [result["is_error"] for result in results] == [False, True, True, True, False]
    assert all(result["content"][0]["text"].strip() for result in results)


def test_the_anthropic_apis_own_tools_run(cell, workdir):
    bash, editor = (tool["name"] for tool in toolcell.anthropic.builtin_tools())
    create = {"command": "create", "path": str(workdir / "note"), "file_text": "hi\n"}
    content = [tool_use(editor, create), tool_use(bash, {"command": "cat note"})]
    assert toolcell.anthropic.run(cell, content)[1]["content"][0]["text"] == "hi\n"


def test_openai_calls_run_as_objects_and_as_dicts(cell):
    chat, response = chat_call("Bash", json.dumps(ECHO)), response_call("Bash", json.dumps(ECHO))
    messages = toolcell.openai.run_chat(cell, [chat, ChatCompletionMessageFunctionToolCall(**chat)])
    assert messages == [{"role": "tool", "tool_call_id": "call_1", "content": "hi\n"}] * 2
    assert toolcell.openai.run_chat(cell, None) == []
    output = [{"type": "reasoning"}, response, ResponseFunctionToolCall(**response)]
    items = toolcell.openai.run_responses(cell, output)
    assert items == [{"type": "function_call_output", "call_id": "call_1", "output": "hi\n"}] * 2


@pytest.mark.parametrize(
    "arguments",
    ['{"command": "tou', "[]", "null", "", None, '{"command": NaN}', "[" * 100_000],
    ids=lambda arguments: repr(arguments)[:20],
)
def test_malformed_arguments_are_an_error_result(cell, arguments):
    (message,) = toolcell.openai.run_chat(cell, [chat_call("Bash", arguments)])
    (item,) = toolcell.openai.run_responses(cell, [response_call("Bash", arguments)])
    assert message["content"].startswith("Error: ") and item["output"] == message["content"]


def test_an_image_reaches_each_api_that_takes_one(cell, workdir):
    (workdir / "dot.png").write_bytes(PNG)
    result = cell.call("Read", {"file_path": "dot.png"})
    source = {"type": "base64", "media_type": "image/png", "data": ENCODED_PNG}
    assert toolcell.anthropic.tool_result("1", result)["content"] == [
        {"type": "image", "source": source}
    ]
    assert toolcell.openai.responses_result("1", result)["output"] == [
        {"type": "input_image", "image_url": f"data:image/png;base64,{ENCODED_PNG}"}
    ]
    assert "image" in toolcell.openai.chat_result("1", result)["content"]


@pytest.mark.anyio
async def test_each_api_has_an_asyncio_form(workdir):
    async with toolcell.AsyncCell(workdir) as cell:
        (block,) = await toolcell.anthropic.run_async(cell, [tool_use("Bash", ECHO)])
        (message,) = await toolcell.openai.run_chat_async(cell, [chat_call("Bash", "{")])
        output = [response_call("Bash", json.dumps(ECHO))]
        (item,) = await toolcell.openai.run_responses_async(cell, output)
    assert block["content"][0]["text"] == item["output"] == "hi\n"
    assert "not valid JSON" in message["content"]
