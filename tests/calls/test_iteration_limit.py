"""After `max_iterations` tool rounds since the user last spoke, the model must answer."""

import pytest

from tests.support.replies import DIALECTS

USER = {
    "openai": {"role": "user", "content": "Hi"},
    "responses": {"role": "user", "content": "Hi"},
    "anthropic": {"role": "user", "content": "Hi"},
    "gemini": {"role": "user", "parts": [{"text": "Hi"}]},
}
# Each round holds two parallel calls.
ROUND = {
    "openai": [{"role": "assistant", "tool_calls": [{}, {}]}, {"role": "tool"}, {"role": "tool"}],
    "responses": [{"type": "reasoning"}, *[{"type": "function_call"}] * 2, *[{"type": "function_call_output"}] * 2],
    "anthropic": [
        {"role": "assistant", "content": [{"type": "tool_use"}] * 2},
        {"role": "user", "content": [{"type": "tool_result"}, {"type": "tool_result"}, {"type": "text"}]},
    ],
    "gemini": [
        {"role": "model", "parts": [{"functionCall": {}}] * 2},
        {"role": "user", "parts": [{"functionResponse": {}}] * 2},
    ],
}
HISTORY_FIELD = {"openai": "messages", "responses": "input", "anthropic": "messages", "gemini": "contents"}
SWITCHED_OFF = {
    "openai": ("tool_choice", "none"),
    "responses": ("tool_choice", "none"),
    "anthropic": ("tool_choice", {"type": "none"}),
    "gemini": ("toolConfig", {"functionCallingConfig": {"mode": "NONE"}}),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_tools_are_switched_off_at_the_limit(serve, upstream, dialect):
    gateway = serve(agents={"a": {"roles": "default", "max_iterations": 2}})
    limited, user, one, (field, off) = gateway.new_key(agent="a"), USER[dialect], ROUND[dialect], SWITCHED_OFF[dialect]

    def call(key, *history):
        response = gateway.call(dialect, key=key, tools=[{"name": "t"}], **{HISTORY_FIELD[dialect]: history})
        return response.headers.get("x-gateway-iteration-limit"), upstream.requests[-1].json.get(field)

    assert call(limited, user, *one) == (None, None)
    assert call(limited, user, *one, *one) == ("2", off)
    assert call(limited, user, *one, *one, user, *one) == (None, None)
    assert call(gateway.key, user, *one * 50) == (None, None)
