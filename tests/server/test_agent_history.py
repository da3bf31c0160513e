"""Histories as coding agents send them, which must neither fail nor spoil the cache."""

import pytest
from clients import CITY, HELLO, THEN_ANSWERS, WEATHER, anthropic_client

CALL = {"id": "c", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}
CALLED = [*HELLO, {"role": "assistant", "reasoning_content": "Look it up", "tool_calls": [CALL]}]
TOOLS = [{"type": "function", "function": WEATHER}]


def prompt_of(server, messages):
    return server.json("/apply-template", {"messages": messages, "tools": TOOLS})["prompt"]


def test_a_reminder_in_a_tool_loop_keeps_its_reasoning(scripted):
    server = scripted(THEN_ANSWERS)
    result = {"role": "tool", "tool_call_id": "c", "content": "Sunny"}
    prompt = prompt_of(server, [*CALLED, result, {"role": "system", "content": "Be brief"}])
    assert "Look it up" in prompt and "Sunny\n\nBe brief" in prompt

    def tokens(thought):
        called = [
            {"type": "thinking", "thinking": thought, "signature": ""},
            {"type": "tool_use", "id": "c", "name": "get_weather", "input": {}},
        ]
        answered = [
            {"type": "tool_result", "tool_use_id": "c", "content": "Sunny"},
            {"type": "text", "text": "<system-reminder>Be brief</system-reminder>"},
        ]
        turns = [{"role": "assistant", "content": called}, {"role": "user", "content": answered}]
        tools = [{"name": "get_weather", "input_schema": CITY}]
        count = anthropic_client(server).messages.count_tokens
        return count(model="any", messages=[*HELLO, *turns], tools=tools).input_tokens

    assert tokens("Look it up, and then again") > tokens("Hm")


def test_the_model_is_told_of_an_image_that_a_tool_returned(scripted):
    parts = [{"type": "text", "text": "A map"}, {"type": "image_url", "image_url": {"url": ""}}]
    result = {"role": "tool", "tool_call_id": "c", "content": parts}
    assert "A map\n[image_url left out" in prompt_of(scripted(THEN_ANSWERS), [*CALLED, result])


def test_a_reply_is_continued_inside_or_after_its_reasoning(scripted):
    server = scripted(THEN_ANSWERS)
    for begun, ending in [
        ({"content": "", "reasoning_content": "Let me"}, "<think>\nLet me"),
        ({"content": "<think>\nLet me"}, "<think>\nLet me"),
        ({"content": "<think>\nSo\n</think>\n\nHi"}, "<think>\nSo\n</think>\n\nHi"),
    ]:
        prompt = prompt_of(server, [*HELLO, {"role": "assistant", **begun}])
        assert prompt.endswith("assistant\n" + ending)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("hello", "leaves out"), ("\n", "leaves out"), ('{"chat_template": "a"}', "is JSON")],
)
def test_a_file_that_is_no_chat_template_is_refused(thinbit, model, tmp_path, text, complaint):
    path = tmp_path / "template.jinja"
    path.write_text(text)
    flags = ["-m", model, "--port", 0, "--chat-template-file", path]
    assert complaint in thinbit.error("serve", *flags)
