"""The commands for organisations, keys, credits and usage, and a first start with no config."""

import importlib
import pkgutil
import re
import shlex
import subprocess
import sys
import tomllib

import httpx
import pytest
import typer

from gateway import cli
from tests.support.gateways import clean_environment, eventually, run_command
from tests.support.paths import ROOT


def test_the_version_is_the_packages():
    version, result = (
        tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"],
        run_command("--version"),
    )
    assert (result.returncode, result.stdout) == (0, f"gateway {version}\n")


def test_help_lists_every_command_without_importing_any():
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from gateway.cli import main; main()"
    printed = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True, check=True).stdout
    assert re.findall(r"gateway\.[\w.]+", printed) == ["gateway.cli"]
    defined = set()
    for module in pkgutil.iter_modules(cli.__path__, "gateway.cli."):
        for app in vars(importlib.import_module(module.name)).values():
            if isinstance(app, typer.Typer):
                group = typer.main.get_group(app)
                defined |= {group.name} if group.name else set(group.commands)
    assert set(re.findall(r"^  ([a-z]+)  ", printed, re.MULTILINE)) == defined


def test_a_new_organisation_can_call_once_it_has_a_key_and_credit(gateway):
    gateway.command("orgs", "create", "acme")
    created = gateway.command("keys", "create", "--org", "acme", "--budget", "$5", "--per", "day", "--expires", "30d")
    gateway.command("credits", "add", "acme", "1.50")
    assert gateway.call(key=created.stdout.split()[0]).status_code == 200
    assert "$5.00 a day" in created.stdout
    assert "100000000 calls a minute, burst 1000000" in created.stdout
    shown = gateway.command_json("credits", "show", "acme")
    assert (shown["balance_usd"], shown["spent_usd"]) == ("1.499975", "0.000025")
    assert [org["name"] for org in gateway.command_json("orgs", "list")] == ["acme", "default"]


def test_a_repeated_ref_adds_nothing(gateway):
    results = [gateway.command_json("credits", "add", "default", "5", "--ref", "invoice-1") for _ in range(2)]
    assert [(result["applied"], result["balance_usd"]) for result in results] == [(True, "105.00"), (False, "105.00")]
    assert gateway.command_json("credits", "remove", "default", "105")["balance_usd"] == "0.00"
    assert "default has -$1.00 " in gateway.command("credits", "remove", "default", "1").stdout


def test_an_update_changes_only_what_it_names_and_reaches_the_server(gateway):
    key = gateway.command_json("keys", "create", "--org", "default", "--name", "ci", "--context", "a=b=c")
    assert gateway.call(key=key["key"]).status_code == 200
    updated = gateway.command_json("keys", "update", key["id"], "--budget", "0")
    assert (updated["name"], updated["context"], updated["roles"]) == ("ci", {"a": "b=c"}, ["default"])
    eventually(lambda: gateway.call(key=key["key"]).status_code == 402)
    gateway.command("keys", "update", key["id"], "--budget", "none")
    eventually(lambda: gateway.call(key=key["key"]).status_code == 200)
    listed = gateway.command("keys", "list", "--org", "default").stdout
    assert (key["id"] in listed, key["key"] in listed) == (True, False)


def test_giving_a_key_an_agent_warns_if_the_default_role_stays(serve):
    gateway = serve(agents={"reviewer": {"roles": []}})
    key = gateway.command_json("keys", "create", "--org", "default")["id"]
    for flags, is_warned in (("reviewer", True), ("none", False), ("reviewer --role none", False), ("reviewer", False)):
        result = gateway.command("keys", "update", key, "--agent", *flags.split())
        assert (result.returncode, "keeps the role default" in result.stderr) == (0, is_warned), flags


MISTAKES = [
    ("orgs create default", "already exists"),
    ("orgs create DEFAULT", "already exists"),
    ("orgs create 'a b'", "letters, digits"),
    ("keys create --org nobody", "gateway orgs create nobody"),
    ("keys create --org default --role defalt", "did you mean default?"),
    ("keys create --org default --agent a", "no agent a"),
    ("keys create --org default --expires soon", "30d"),
    ("keys create --org default --expires 2001-01-01", "in the past"),
    ("keys create --org default --per day", "needs a budget"),
    ("keys create --org default --context a", "NAME=VALUE"),
    ("keys revoke key_none", "No key has that id"),
    ("credits add default -5", "negative"),
    ("credits add default 0", "more than zero"),
    ("credits add default 1,5", "such as 20 or 0.50"),
    ("credits add default 1000000000", "cannot pass"),
    ("usage --since yesterday", "a date such as"),
]


def test_each_mistake_is_named_and_changes_nothing(gateway):
    before = gateway.sql("SELECT * FROM calls")
    for command, cause in MISTAKES:
        result = gateway.command(*shlex.split(command))
        assert (result.returncode, cause in result.stderr) == (1, True), result
    assert gateway.sql("SELECT * FROM calls") == before


def test_a_second_server_on_one_sqlite_store_is_refused(gateway):
    result = gateway.command("serve")
    assert (result.returncode, "another gateway is serving" in result.stderr) == (1, True)


def test_a_port_in_use_is_named(gateway, serve):
    with pytest.raises(Exception, match="free the port or change listen"):
        serve(listen=gateway.url.removeprefix("http://"))


def test_a_first_start_prints_a_key_and_a_call_that_works_and_a_second_start_keeps_them(tmp_path):
    environment = clean_environment(GATEWAY_LISTEN="127.0.0.1:0", GATEWAY_OPS_LISTEN="127.0.0.1:0")
    key = None
    for is_first in (True, False):
        with (tmp_path / "out").open("w") as out:
            process = subprocess.Popen(
                [sys.executable, "-m", "gateway", "serve"], cwd=tmp_path, env=environment, stdout=out
            )
        try:
            line = eventually(lambda: re.search(r"curl .*\n", (tmp_path / "out").read_text()), 60)[0]
            _, url, _, header, _, body = shlex.split(line)
            assert ("gw_" in (tmp_path / "out").read_text()) == is_first
            key = key or header.partition(": ")[2]
            with httpx.Client(headers={"authorization": key}, trust_env=False) as client:
                assert client.post(url, content=body).json()["choices"][0]["message"]["content"] == "Hello"
                assert client.get(url.replace("chat/completions", "credits")).json()["balance_usd"] == "20.00"
        finally:
            process.terminate()
        assert process.wait(30) == 0
