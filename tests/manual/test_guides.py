"""The tutorial and the guides, run as they are written.

Set INSTALLED to a virtual environment that has the gateway, its `postgres` and `redis` extras and the vendors'
three SDKs, to run them with its programs. That is several times slower.
"""

import json
import os
import re
from pathlib import Path

import pytest

from tests.support.gateways import eventually
from tests.support.paths import ROOT
from tests.support.reader import blocks, page
from tests.support.servers import program, redis_server  # noqa: F401

STORE_URL = "postgresql://gateway:PASSWORD@db.internal/{}?sslmode=require"


@pytest.fixture
def reader(new_reader):
    return new_reader(Path(os.environ["INSTALLED"]) if "INSTALLED" in os.environ else None)


@pytest.fixture
def after_tutorial(reader):
    reader.follow(page("tutorial.md", end="## 4."))
    return reader


def status(reader, key, model):
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": "Hi"}]})
    options = f"-so /dev/null -w '%{{http_code}}' -H 'Authorization: Bearer {key}' -d '{body}'"
    return int(reader.run(f"curl {options} {reader.url}/v1/chat/completions"))


def sent_to(internet, host):
    return [request for request in internet.requests if request.headers["host"] == host and request.method != "CONNECT"]


def test_every_guide_is_run_here():
    source = Path(__file__).read_text()
    assert [path.name for path in (ROOT / "docs/guides").iterdir() if f"guides/{path.name}" not in source] == []


def test_the_tutorial(reader, internet):
    reader.follow(page("tutorial.md"))
    assert {request.headers["authorization"] for request in sent_to(internet, "api.openai.com")} == {
        "Bearer sk-made-up-0123456789"
    }
    assert not sent_to(internet, "example.com")


def test_the_tutorial_without_a_provider(reader, internet):
    [(_, config)] = blocks(page("tutorial.md", "## Without a provider"))
    reader.replacements |= {"openai/gpt-5-mini": "sandbox/echo", "provider: openai": "provider: sandbox"}
    reader.replacements |= {"openai, sandbox": "sandbox"}
    reader.follow(re.sub(r"(?<=# gateway.yaml\n)[^`]*", config, page("tutorial.md")))
    assert not sent_to(internet, "api.openai.com")


def test_the_examples_for_the_vendors_sdks(after_tutorial):
    after_tutorial.follow(page("clients.md", end="## Claude Code"))
    assert after_tutorial.printed().count("Hello\n") == 4
    assert after_tutorial.printed().count("permanent Stop and tell the user") == 3


@pytest.mark.parametrize(
    "name", ["guides/handle-errors.md", "guides/allowlist.md", "guides/trace-a-call.md", "guides/confine.md"]
)
def test_a_guide_that_goes_on_from_the_tutorial(after_tutorial, name):
    after_tutorial.follow(page(name))


def test_giving_an_agent_an_api(after_tutorial, internet):
    after_tutorial.follow(page("guides/add-a-tool.md"))
    seen = [(request.path, request.headers["authorization"]) for request in sent_to(internet, "api.github.com")]
    paths = ("/user", "/repos/python/cpython", "/repos/python/cpython")
    assert seen == [(path, "Bearer ghp_made-up-0123456789") for path in paths]
    assert b"stargazers_count" in sent_to(internet, "api.openai.com")[-1].body


def test_deploying(reader):
    reader.follow(page("guides/deploy.md"))


def test_moving_from_litellm(reader):
    reader.follow(page("guides/litellm.md"))


def test_rolling_out_to_teams(reader, internet):
    reader.follow(page("guides/teams.md"))
    helpdesk = re.search(r"create key support/helpdesk.*?(gw_\S+)", reader.printed(), re.DOTALL)[1]
    assert [status(reader, helpdesk, f"openai/{model}") for model in ("gpt-5-mini", "gpt-5")] == [200, 403]
    *_, old, new = re.findall(r"gw_\S+", reader.printed())
    assert [status(reader, key, "openai/gpt-5") for key in (old, new)] == [200, 200]
    assert "2500.00 -> 2000.00" in reader.run("gateway apply teams.yaml")

    reader.run("gateway orgs update support --budget 0.00002 --per month\ngateway keys rotate $KEY_ID")
    eventually(lambda: status(reader, new, "sandbox/echo") == 401)
    assert [status(reader, key, "openai/gpt-5-mini") for key in (old, helpdesk)] == [401, 402]
    eventually(lambda: len(sent_to(internet, "hooks.example.com")) == 2)
    alerts = {(alert.json["org"], alert.json["threshold"]) for alert in sent_to(internet, "hooks.example.com")}
    assert alerts == {("support", 0.8), ("support", 1.0)}


def test_upgrading_and_restoring_sqlite(after_tutorial):
    program("sqlite3")
    reader = after_tutorial
    reader.follow(page("guides/backup.md", end="To restore it"))
    reader.follow(page("guides/upgrade.md"))
    reader.run("gateway credits add acme 5 --ref late")
    assert status(reader, reader.run("echo $GATEWAY_KEY").strip(), "openai/gpt-5-mini") == 200
    spent = eventually(lambda: json.loads(reader.run("gateway credits show acme --json"))["spent_usd"].rstrip("0."))
    reader.follow(page("guides/backup.md", "To restore it", "## With PostgreSQL"))
    reader.follow(page("guides/backup.md", "## After a restore"))
    change, correction = reader.printed().splitlines()[-2:]
    assert "ref late" in change
    assert "acme has $20.00" in reader.run("gateway credits show acme")
    assert correction == f"gateway credits remove acme {spent}"


def test_moving_to_postgres_and_restoring_it(after_tutorial, postgres, redis_server):  # noqa: F811
    reader = after_tutorial
    reader.replacements |= {STORE_URL.format(name): postgres.new_database() for name in ("gateway", "restored")}
    reader.replacements["valkey://:PASSWORD@cache.internal:6379"] = redis_server.url("valkey")
    reader.follow(page("guides/replicas.md"))
    reader.follow(page("guides/backup.md", "## With PostgreSQL"))
    assert status(reader, reader.run("echo $GATEWAY_KEY").strip(), "openai/gpt-5-mini") == 200
