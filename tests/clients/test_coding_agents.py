"""Real Claude Code and Codex against a gateway and a scripted upstream.

Set CODING_AGENTS to a folder that holds `claude` and `codex`, such as `node_modules/.bin` after
`npm install @anthropic-ai/claude-code @openai/codex`, and run this file in a network namespace with only loopback:

    unshare --net --map-root-user sh -c 'ip link set lo up && python -m pytest tests/clients/test_coding_agents.py'
"""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support import replies
from tests.support.replies import COST
from tests.support.upstream import Reply, stream

FOLDER = os.environ.get("CODING_AGENTS", "")
pytestmark = pytest.mark.skipif(not FOLDER, reason="CODING_AGENTS is not set")

COMMAND, ITS_OUTPUT = "echo gate''way-works", "gateway-works"
SUMMARY = "The user counted to two."
OVERFLOWS = {
    "llama.cpp": {
        "code": 400,
        "message": "request (250031 tokens) exceeds the available context size (200000 tokens), try increasing it",
        "type": "exceed_context_size_error",
    },
    "gemini": {
        "code": 400,
        "message": "The input token count (250031) exceeds the maximum number of tokens allowed (200000).",
        "status": "INVALID_ARGUMENT",
    },
}


class Agent:
    def __init__(self, gateway, home):
        self.gateway, self.home = gateway, home

    def run(self, program, *arguments, **environment):
        return subprocess.run(
            [Path(FOLDER).resolve() / program, *arguments],
            env={"PATH": os.environ["PATH"], "HOME": str(self.home), **environment},
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )


class ClaudeCode(Agent):
    provider = "anthropic"

    def turn(self, prompt, resume=False):
        quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
        environment = dict.fromkeys((*quiet, "DISABLE_ERROR_REPORTING"), "1")
        environment |= {"ANTHROPIC_BASE_URL": self.gateway.url, "ANTHROPIC_API_KEY": self.gateway.key}
        return self.run("claude", "-p", prompt, *["--continue"] * resume, "--allowedTools=Bash(echo:*)", **environment)

    def says(self, text):
        return self._reply({"type": "text", "text": ""}, {"type": "text_delta", "text": text}, "end_turn")

    def calls_a_tool(self):
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": COMMAND})}
        return self._reply({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}, delta, "tool_use")

    def _reply(self, block, delta, reason):
        whole = {**replies.plain("anthropic"), "id": f"msg_{os.urandom(8).hex()}", "model": "m", "content": []}
        events = [
            {"type": "message_start", "message": whole},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": whole["usage"]},
            {"type": "message_stop"},
        ]
        return stream(list(map(replies.event, events)))


class Codex(Agent):
    provider = "openai"

    def turn(self, prompt, resume=False):
        (self.home / ".codex").mkdir(exist_ok=True)
        (self.home / ".codex" / "config.toml").write_text(f"""
            model_provider = "gateway"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features.plugins = false
            features.apps = false

            [model_providers.gateway]
            name = "Gateway"
            base_url = "{self.gateway.url}/v1"
            env_key = "GATEWAY_KEY"
            wire_api = "responses"
            request_max_retries = 0
            stream_max_retries = 1
        """)
        arguments = ["exec", "--skip-git-repo-check", *["resume", "--last"] * resume, prompt]
        return self.run("codex", *arguments, GATEWAY_KEY=self.gateway.key)

    def says(self, text):
        return self._reply({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})

    def calls_a_tool(self):
        arguments = json.dumps({"cmd": COMMAND})
        return self._reply({"type": "function_call", "call_id": "c1", "name": "exec_command", "arguments": arguments})

    def _reply(self, item):
        whole = {**replies.plain("responses"), "output": [item]}
        whole["usage"]["total_tokens"] = sum(whole["usage"].values())
        events = [
            {"type": "response.created", "response": {"id": whole["id"]}},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": whole},
        ]
        return stream(list(map(replies.event, events)))


@pytest.fixture(params=[ClaudeCode, Codex])
def agent(request, serve, upstream, tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this in a namespace with only loopback"
    # A preset claims the agent's default model, as it would in use.
    preset = {"base_url": f"{upstream.url}/v1", "api_keys": ["sk-platform"], "prices": {"*": {"input": 1, "output": 2}}}
    return request.param(serve(process=True, providers={"up": None, request.param.provider: preset}), tmp_path)


def test_a_turn_with_a_tool_call_finishes_and_is_metered(agent, upstream):
    upstream.script(agent.calls_a_tool(), agent.says("All done."))
    result = agent.turn("Run the check.")
    assert (result.returncode, result.stdout.strip()) == (0, "All done."), result.stderr
    assert [ITS_OUTPUT.encode() in request.body for request in upstream.requests] == [False, True], result.stderr
    assert agent.gateway.credits() == {"balance": 100 * 10**9 - 2 * COST, "held": 0, "spent": 2 * COST}


def test_running_out_of_credit_is_shown_in_plain_words(agent, upstream):
    agent.gateway.key = agent.gateway.new_org("poor", credit="0.001")
    result = agent.turn("Hi")
    shown = (result.stdout or result.stderr).strip().splitlines()[-1]
    print(shown)
    assert (result.returncode, upstream.requests) == (1, [])
    assert "Insufficient credits. Please add credits to your account." in shown
    assert "{" not in shown


@pytest.mark.parametrize("wording", OVERFLOWS)
def test_another_providers_overflow_leads_to_compaction(agent, upstream, wording):
    upstream.script(agent.says("First answer."), agent.says("Second answer."))
    upstream.script(Reply({"error": OVERFLOWS[wording]}, 400), agent.says(f"<summary>{SUMMARY}</summary>"))
    upstream.script(agent.says("Last answer."))
    assert [agent.turn("One").returncode, agent.turn("Two", resume=True).returncode] == [0, 0]
    result = agent.turn("Three", resume=True)
    if isinstance(agent, Codex):  # it fails this turn, and compacts at the start of the next
        assert "ran out of room" in result.stderr
        result = agent.turn("Four", resume=True)
    assert (result.returncode, result.stdout.strip()) == (0, "Last answer."), result
    overflowing, _, compacted = (request.body.decode() for request in upstream.requests[2:])
    assert "First answer." in overflowing
    assert SUMMARY in compacted
    assert "First answer." not in compacted
