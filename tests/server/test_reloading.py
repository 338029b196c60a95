"""What a reload refuses, what it tries again, and what it warns of."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
import trustme

from gateway.config.load import load
from gateway.server import reloading
from gateway.store.opening import open_database
from tests.support.gateways import eventually, run_command
from tests.support.operations import on_each_store  # noqa: F401
from tests.support.paths import ROOT
from tests.support.servers import free_port

BLANK = [
    "",
    "# providers\n",
    " \n\n",
    "\ufeff",
    "\ufeff# a\r\n",
    "---\n",
    "--- # a\n...\n",
    "null",
    "~",
    "providers:\n",
]
MISTYPED = {
    "orgs": {"dta": {"egress": {"deny": ["a.test"]}}, "DEFAULT": {}},
    "egress": {"hosts": {"a.test": {"orgs": ["Dta", "*"]}}},
    "tools": {"t": {"url": "https://a.test/t", "orgs": ["dta", "data"]}},
    "mcp": {"m": {"url": "https://a.test/m", "orgs": "zzz"}},
}
WARNINGS = [
    "orgs.dta, egress.hosts.a.test.orgs, tools.t.orgs: there is no organisation dta, so this applies to no one;"
    " did you mean Data?",
    "mcp.m.orgs: there is no organisation zzz, so this applies to no one; to make it: gateway orgs create zzz",
]


def test_a_half_saved_config_leaves_the_old_one_serving(gateway, caplog):
    for text in BLANK:
        gateway.path.write_text(text)
        gateway.inside(gateway.server.runtime.reloader.reload())
        assert (gateway.call().status_code, gateway.metric("config_stale")) == (200, 1), text
    assert "write {} to mean the defaults" in caplog.text
    gateway.path.write_text("{}")
    eventually(lambda: gateway.call().status_code == 404)


def test_a_blank_config_means_the_defaults_at_a_start(serve, monkeypatch):
    environment = {"GATEWAY_LISTEN": "127.0.0.1:0", "GATEWAY_OPS_LISTEN": "127.0.0.1:0"}
    monkeypatch.setattr("tests.support.gateways.Served.write_config", lambda self: self.path.write_text("# later\n"))
    gateway = serve(environment=environment)
    assert gateway.call(model="sandbox/echo").status_code == 200
    gateway.reload()
    assert gateway.metric("config_stale") == 0
    for text in BLANK:
        gateway.path.write_text(text)
        assert gateway.command_json("check")["providers"] == ["sandbox"]


def test_a_config_that_changes_while_it_is_read_is_not_adopted(gateway, monkeypatch):
    digests = []

    def load_half(path, environment):
        monkeypatch.setattr(reloading, "load", load)
        half = load(path, environment)
        digests.append(half.digest)
        gateway.write_config(audit_days=7)
        return half

    monkeypatch.setattr(reloading, "load", load_half)
    gateway.write_config(audit_days=5)
    eventually(lambda: gateway.services.rules.config.audit_days == 7)
    assert (len(digests), eventually(lambda: gateway.metric("config_reloads_total"))) == (1, 1)


def test_a_config_saved_during_a_slow_start_is_loaded(serve, monkeypatch):
    async def open_slowly(url, folder):
        database, path = await open_database(url, folder), folder / "gateway.yaml"
        await asyncio.sleep(0.05)  # longer than a tick of the file system's clock
        path.write_text(json.dumps({**json.loads(path.read_text()), "audit_days": 7}))
        return database

    monkeypatch.setattr("gateway.server.runtime.open_database", open_slowly)
    gateway = serve()
    eventually(lambda: gateway.services.rules.config.audit_days == 7)


@pytest.mark.parametrize("missing", ["the audit's folder", "the CA file"])
def test_a_reload_that_fails_for_another_file_is_tried_again(gateway, missing):
    late = gateway.folder / "late"
    changes = {"network": {"ca_file": "late"}} if missing == "the CA file" else {"audit": "late/audit.jsonl"}
    gateway.write_config(**changes)
    eventually(lambda: gateway.metric("config_stale") == 1)
    if missing == "the CA file":
        trustme.CA().cert_pem.write_to_path(late)
    else:
        late.mkdir()
    eventually(lambda: gateway.metric("config_stale") == 0)


def test_a_secret_file_that_cannot_be_read_for_a_while_is_tried_again(gateway, upstream, monkeypatch, caplog):
    secret, failures = gateway.folder / "key", [OSError(5, "Input/output error")] * 3
    secret.write_text("sk-second-0123456789")
    read_text = type(secret).read_text

    def flaky(path, *arguments, **more):
        if path == secret and failures:
            raise failures.pop()
        return read_text(path, *arguments, **more)

    monkeypatch.setattr(type(secret), "read_text", flaky)
    gateway.write_config(providers={"up": {"api_keys": ["${file:key}"]}})
    eventually(lambda: gateway.metric("config_reloads_total", result="success"))
    gateway.call()
    assert upstream.requests[0].headers["authorization"] == "Bearer sk-second-0123456789"
    assert (caplog.text.count("Input/output error"), gateway.metric("config_reloads_total", result="failure")) == (1, 1)


def test_a_mistyped_organisation_is_warned_of_and_counted_until_it_exists(on_each_store):  # noqa: F811
    gateway = on_each_store(process=True)
    gateway.new_org("Data")
    gateway.write_config(**MISTYPED)
    assert gateway.command_json("check")["warnings"] == WARNINGS
    assert f"warning: {WARNINGS[0]}" in gateway.command("check", "--no-secrets").stdout
    for moment in ("a reload", "a start"):
        if moment == "a start":
            gateway.process.terminate()
            gateway.process.wait(30)
            gateway.start()
        eventually(lambda: all(f"warning {warning}" in gateway.log.read_text() for warning in WARNINGS))
        eventually(lambda: gateway.metric("config_unknown_orgs") == 2)
    for left, name in ((1, "ZZZ"), (0, "dta")):
        gateway.command("orgs", "create", name)
        eventually(lambda left=left: gateway.metric("config_unknown_orgs") == left)
    assert gateway.log.read_text().count("there is no organisation") == 2
    assert gateway.command_json("check")["warnings"] == []


@pytest.mark.parametrize("store", ["no file", "not a store", "empty database", "no server", "unset variable"])
def test_check_passes_without_a_store_and_makes_none(tmp_path, request, store):
    path, url = tmp_path / "gateway.yaml", "sqlite:///gateway.db"
    if store == "not a store":
        (tmp_path / "gateway.db").write_text("text")
    elif store == "empty database":
        url = request.getfixturevalue("postgres").new_database()
    elif store == "no server":
        url = f"postgresql://127.0.0.1:{free_port()}/none"
    elif store == "unset variable":  # the default store, which is there, is not the one meant
        path.write_text("{}")
        run_command("orgs", "create", "data", "--config", path)
        url = "${NOT_SET}"
    path.write_text(json.dumps({**MISTYPED, "store": url}))
    before = set(tmp_path.iterdir())
    result = run_command("check", "--no-secrets", "--config", path)
    assert (result.returncode, "warning" in result.stdout, "were not checked" in result.stdout) == (0, False, True)
    assert set(tmp_path.iterdir()) == before
    assert run_command("orgs", "list", "--config", path).returncode == 1


def test_check_warns_of_an_audit_folder_that_would_stop_a_start(tmp_path):
    path = tmp_path / "gateway.yaml"
    path.write_text("audit: logs/audit.jsonl")
    assert f"warning: audit: there is no folder {tmp_path / 'logs'}" in run_command("check", "--config", path).stdout
    assert "warning" not in run_command("check", "--no-secrets", "--config", path).stdout
    (tmp_path / "logs").mkdir()
    assert "warning" not in run_command("check", "--config", path).stdout


def test_check_reads_an_older_store_without_migrating_it(tmp_path):
    path, store = tmp_path / "gateway.yaml", tmp_path / "gateway.db"
    with closing(sqlite3.connect(store)) as connection:
        connection.executescript((ROOT / "tests/fixtures/store_version_1.sql").read_text())
    path.write_text("orgs: {acne: {}}")
    before = store.read_bytes()
    assert "did you mean acme?" in run_command("check", "--config", path).stdout
    assert (store.read_bytes(), set(tmp_path.iterdir())) == (before, {path, store})
