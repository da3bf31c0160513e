"""/v1/responses, through OpenAI's SDK."""

import json

import openai
import pytest
from clients import (
    ANSWER,
    CALLS,
    THEN_ANSWERS,
    THEN_CALLS,
    THOUGHT,
    WEATHER,
    openai_client,
    xml_call,
)

TOOLS = [{"type": "function", "strict": False, **WEATHER}]


@pytest.fixture(params=["whole", "streamed"])
def respond(request):
    def ask(server, **options):
        responses = openai_client(server).responses
        if request.param == "whole":
            return responses.create(model="any", **options)
        with responses.stream(model="any", **options) as stream:
            events = list(stream)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        response = events[-1].response
        assert events[-1].type == f"response.{response.status}"
        for index, item in enumerate(response.output):
            own = [event for event in events if getattr(event, "output_index", None) == index]
            text = item.arguments if item.type == "function_call" else item.content[0].text
            assert "".join(getattr(event, "delta", "") for event in own) == text
            assert (own[0].item.id, own[-1].type) == (item.id, "response.output_item.done")
        return response

    return ask


def test_reasoning_and_text_are_separate_items(scripted, respond):
    server = scripted(THEN_ANSWERS)
    response = respond(server, input="Hello", instructions="Be brief.", top_logprobs=2)
    reasoning, message = response.output
    assert (reasoning.content[0].text, response.output_text) == (THOUGHT, ANSWER)
    assert (response.status, message.role) == ("completed", "assistant")
    assert len(message.content[0].logprobs[-1].top_logprobs) == 2
    assert response.usage.output_tokens_details.reasoning_tokens > 0

    [only] = respond(server, input="Hello", reasoning={"effort": "none"}).output
    assert only.type == "message"


def test_calls_go_back_as_input(scripted, respond):
    server = scripted(THEN_CALLS, "--log-prompts")
    question = {"role": "user", "content": [{"type": "input_text", "text": "Weather?"}]}
    response = respond(server, input=[question], tools=[*TOOLS, {"type": "web_search"}])
    _, *calls = response.output
    assert [json.loads(call.arguments) for call in calls] == CALLS
    assert [tool.type for tool in response.tools] == ["function"]
    assert 'not "web_search"' in server.log()

    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"}
        for call in calls
    ]
    said = [item.model_dump(exclude_none=True) for item in response.output]
    again = respond(server, input=[question, *said, *results], tools=TOOLS)
    assert again.usage.input_tokens_details.cached_tokens > 0
    turn = f"{THOUGHT}\n</think>\n\n{''.join(map(xml_call, CALLS))}<|im_end|>\n<|im_start|>tool"
    assert json.dumps(turn, ensure_ascii=False)[1:-1] in server.log()


def test_a_limit_leaves_it_incomplete(scripted, respond):
    response = respond(scripted(THEN_ANSWERS), input="Hello", max_output_tokens=2)
    assert response.incomplete_details.reason == "max_output_tokens"
    assert (response.status, response.usage.output_tokens) == ("incomplete", 2)


def test_stored_state_is_refused(server, respond):
    with pytest.raises(openai.BadRequestError, match="nothing is stored") as refusal:
        respond(server, input="Hello", previous_response_id="resp_1")
    assert refusal.value.param == "previous_response_id"
