"""`gateway.client` with the real SDKs, and the example agent."""

import asyncio
import json
import runpy
import socket
import subprocess
import sys

import anthropic
import openai
import pytest
from google import genai

from gateway.client import AsyncTools, Tools, agent_error
from gateway.errors import AgentError
from tests.support import replies
from tests.support.gateways import eventually
from tests.support.paths import ROOT
from tests.support.upstream import Reply

pytest_plugins = ["tests.support.shop"]

HI = [{"role": "user", "content": "Hi"}]
FOUND = '{"status":"success","data":{"id": 1}}'
OVERFLOW = Reply({"error": {"message": "Too long", "code": "context_length_exceeded"}}, 400)


def chat_call(arguments, name="get_order"):
    return {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(arguments):
    reply = replies.plain("openai")
    reply["choices"][0]["message"] = {"role": "assistant", "tool_calls": [chat_call(arguments)]}
    return Reply(reply)


@pytest.fixture
def unheard_url():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def test_each_sdks_tool_call_comes_back_in_its_own_shape(serve_shop, upstream):
    gateway = serve_shop()
    tools = Tools(gateway.url, gateway.key)
    by_openai = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=gateway.key)
    item = {"type": "function_call", "id": "fc", "call_id": "c2", "name": "get_order", "arguments": '{"id": 1}'}
    block = {"type": "tool_use", "id": "c3", "name": "get_order", "input": {"id": 1}}
    upstream.script(
        calling('{"id": 1}'),
        Reply({**replies.plain("responses"), "output": [item]}),
        Reply({**replies.plain("anthropic"), "content": [block]}),
    )
    chat = by_openai.chat.completions.create(model="up/m", messages=HI, tools=tools.definitions())
    response = by_openai.responses.create(model="up/m", input="Hi", tools=tools.definitions("responses"))
    message = anthropic.Anthropic(base_url=gateway.url, api_key=gateway.key).messages.create(
        model="up/m", messages=HI, max_tokens=9, tools=tools.definitions("anthropic")
    )
    calls = (chat.choices[0].message.tool_calls[0], response.output[0], message.content[0])
    assert [tools.run(call).message for call in calls] == [
        {"role": "tool", "tool_call_id": "c1", "content": FOUND},
        {"type": "function_call_output", "call_id": "c2", "output": FOUND},
        {"type": "tool_result", "tool_use_id": "c3", "content": FOUND, "is_error": False},
    ]
    assert tools.run({**block, "input": {}}).message["is_error"] is True


@pytest.mark.parametrize("helper", [Tools, AsyncTools])
def test_every_failure_is_a_result(serve_shop, new_upstream, unheard_url, helper):
    gateway, balancer = serve_shop(), new_upstream()
    balancer.script(Reply("<html>Bad gateway</html>", 502), Reply(status=None, end="reset"), Reply({"status": "error"}))
    good = chat_call('{"id": 1}')
    for url, key, call, code in [
        (gateway.url, gateway.key, chat_call('{"id": "\ud800'), "INVALID_ARGUMENTS"),
        (gateway.url, gateway.key, chat_call({"id": object()}), "INVALID_ARGUMENTS"),
        (gateway.url, gateway.key, chat_call("{}", "../v1/credits?é"), "TOOL_NOT_AVAILABLE"),
        (gateway.url, gateway.key, chat_call("{}", None), "TOOL_NOT_AVAILABLE"),
        (gateway.url, "gw_wrong", good, "UNAUTHORIZED"),
        (unheard_url, gateway.key, good, "GATEWAY_UNAVAILABLE"),
        *[(balancer.url, gateway.key, good, "OUTCOME_UNKNOWN")] * 3,
    ]:
        result = helper(url, key).run(call)
        result = asyncio.run(result) if helper is AsyncTools else result
        assert (result.error.error_code, json.loads(result.message["content"])["error_code"]) == (code, code)
    with pytest.raises(AgentError, match="Unauthorized"):
        Tools(gateway.url, "gw_wrong").definitions()
    with pytest.raises(ValueError, match="such as http"):
        Tools("localhost:8080", gateway.key)


def test_the_async_helper_sends_its_thread_and_context(serve_shop, shop):
    gateway = serve_shop(mine={"url": "/c/{context.customer}"})
    tools = AsyncTools(f"{gateway.url}/v1/", gateway.key, thread="t1", context={"customer": "é"})

    async def use():
        return await asyncio.gather(tools.definitions(), tools.run(chat_call("", "mine")))

    definitions, result = asyncio.run(use())
    assert (len(definitions), result.error, result.document["data"]) == (2, None, {"id": 1})
    assert shop.requests[0].target == "/c/%C3%A9"
    eventually(lambda: "t1" in [line["thread"] for line in gateway.audit_lines()])


def ask(sdk, url, key, model, stream=False):
    if sdk == "gemini":
        client = genai.Client(api_key=key, http_options={"base_url": url})
        send = client.models.generate_content_stream if stream else client.models.generate_content
        return list(send(model=model, contents="Hi"))
    if sdk == "anthropic":
        client = anthropic.Anthropic(base_url=url, api_key=key, max_retries=0)
        return list(client.messages.create(model=model, messages=HI, max_tokens=9, stream=stream))
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)
    if sdk == "responses":
        return list(client.responses.create(model=model, input="Hi", stream=stream))
    return list(client.chat.completions.create(model=model, messages=HI, stream=stream))


@pytest.mark.parametrize("sdk", replies.DIALECTS)
def test_an_sdks_exception_turns_back_into_the_agent_error(gateway, new_upstream, unheard_url, sdk):
    def caught(url, model, stream=False):
        try:
            ask(sdk, url, gateway.key, model, stream)
        except Exception as exception:
            return agent_error(exception)

    for code in ("CONTEXT_WINDOW_EXCEEDED", "INSUFFICIENT_CREDITS", "STREAM_INTERRUPTED", "RATE_LIMITED"):
        error = caught(gateway.url, f"sandbox/{code}", stream=code == "STREAM_INTERRUPTED")
        assert (error.error_code, error.metadata["provider"]) == (code, "sandbox")
    assert (error.retry_after, error.retryable, error.recovery_hint[:13]) == (1, True, "Wait 1 second")
    assert error.metadata["request_id"].startswith("req_") and "None" not in error.message
    balancer = new_upstream()
    balancer.default = Reply("<html>Bad gateway</html>", 502, {"content-type": "text/html"})
    assert caught(balancer.url, "m").error_code == "UPSTREAM_UNAVAILABLE"
    assert caught(unheard_url, "m").error_code == "GATEWAY_UNAVAILABLE"


def test_any_other_exception_is_wrapped():
    assert (agent_error(KeyError("x")).retryable, agent_error(TimeoutError()).error_code) == (False, "TIMEOUT")


def test_the_client_imports_nothing_heavy():
    heavy = {"aiohttp", "pydantic", "starlette", "openai", "gateway.config"}
    code = f"import sys, gateway.client; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


@pytest.fixture
def run_example(serve_shop, monkeypatch, capsys):
    gateway = serve_shop()
    monkeypatch.setenv("GATEWAY_URL", gateway.url)
    monkeypatch.setenv("GATEWAY_KEY", gateway.key)
    monkeypatch.setattr(sys, "argv", ["agent.py", "up/m", "Where is order 7?"])

    def run():
        runpy.run_path(str(ROOT / "examples/agent.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_example_agent_repairs_its_arguments_and_compacts(run_example, upstream, shop):
    shop.script(Reply({"history": "x" * 5000}))
    upstream.script(calling('{"order_id": 7}'), calling('{"id": 7}'), OVERFLOW)
    assert run_example() == "Hello there\n"
    _, told, overflowing, compacted = (request.json["messages"][-1]["content"] for request in upstream.requests)
    assert 'did you mean "id"?' in json.loads(told)["message"]
    assert (len(overflowing) > 5000, len(compacted)) == (True, 500)
    assert [request.target for request in shop.requests] == ["/orders/7"]


def test_the_example_agent_stops_on_fatal_and_when_it_cannot_compact(run_example, upstream):
    upstream.default = calling('{"id": "seven"}')
    assert run_example().startswith("Stopped: This call has failed 5 times.")
    assert len(upstream.requests) == 5
    upstream.script(OVERFLOW)
    assert run_example().startswith("Stopped: Too long")
