"""Replies in each family's own syntax, through the server."""

import json
from collections.abc import Callable
from typing import Any

import pytest
from clients import CHAT, HELLO, ROOT, WEATHER, Call, anthropic_client
from server_process import Server

Scripted = Callable[..., Server]

TEMPLATES = ROOT / "tests/chat/templates"
TOOLS = [{"type": "function", "function": WEATHER}]
ARGUMENTS = {"city": 'São "P", {x}', "days": 2}
JSON = json.dumps(ARGUMENTS, ensure_ascii=False)
REASONS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
CALLS = {
    "harmony": f"{REASONS} to=functions.get_weather<|channel|>commentary json<|message|>{JSON}",
    "gemma4": "<|channel>thought\nHm.\n<channel|><|tool_call>call:get_weather"
    '{city:<|"|>São "P", {x}<|"|>,days:2}<tool_call|>',
    "mistral": f"[THINK]Hm.[/THINK][TOOL_CALLS]get_weather[ARGS]{JSON}",
}


def start(scripted: Scripted, template: str, script: str) -> Server:
    return scripted(script, "--chat-template-file", TEMPLATES / f"{template}.jinja")


def message_of(server: Server, **fields: object) -> dict[str, Any]:
    return server.json(CHAT, {"messages": HELLO, **fields})["choices"][0]["message"]


@pytest.mark.parametrize("template", CALLS)
def test_a_call_is_the_same_streamed_masked_or_whole(scripted: Scripted, template: str) -> None:
    server = start(scripted, template, CALLS[template])
    assert server.json("/props")["chat_template_caps"]["tool_dialect"] == template
    for choice in ("auto", "required"):
        message = message_of(server, tools=TOOLS, tool_choice=choice)
        assert (message["reasoning_content"], message["content"] or "") == ("Hm.", "")
        [call] = message["tool_calls"]
        assert json.loads(call["function"]["arguments"]) == ARGUMENTS

    events = Call(server, CHAT, {"messages": HELLO, "tools": TOOLS, "stream": True}).events()
    calls = [
        each for event in events for each in event["choices"][0]["delta"].get("tool_calls", [])
    ]
    assert len(calls) > 2
    assert "".join(each["function"]["arguments"] for each in calls) == call["function"]["arguments"]

    tool = {"name": "get_weather", "input_schema": WEATHER["parameters"]}
    thinking = {"type": "enabled", "budget_tokens": 1024}
    reply = anthropic_client(server).messages.create(
        model="m", max_tokens=2048, messages=HELLO, tools=[tool], thinking=thinking
    )
    assert (reply.stop_reason, reply.content[-1].input) == ("tool_use", ARGUMENTS)


def test_a_damaged_header_gives_its_text(scripted: Scripted) -> None:
    server = start(scripted, "harmony", "<|channel|>final<|channel|>?!<|message|>Fine.")
    assert message_of(server)["content"] == "Fine."


def test_a_schema_masks_only_the_final_message(scripted: Scripted) -> None:
    server = start(scripted, "harmony", f"{REASONS}<|channel|>final<|message|>{JSON}")
    schema = {"name": "city", "schema": WEATHER["parameters"]}
    message = message_of(server, response_format={"type": "json_schema", "json_schema": schema})
    assert (message["reasoning_content"], message["content"]) == ("Hm.", JSON)


def test_a_real_model_without_a_tool_syntax_calls_and_answers(
    serve: Callable[..., Server], real_model: str
) -> None:
    server = serve("-hf", real_model, "--offline", "--temp", 0, "-n", 80)
    assert server.json("/props")["chat_template_caps"]["tool_dialect"] == "generic"
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    fields = {"tool_choice": "required", "parallel_tool_calls": False}
    message = message_of(server, messages=messages, tools=TOOLS, **fields)
    [call] = message["tool_calls"]
    assert json.loads(call["function"]["arguments"])["city"] == "Paris"
    messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": "Sunny"}]
    assert message_of(server, messages=messages, tools=TOOLS, tool_choice="none")["content"]
