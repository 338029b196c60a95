"""The admin API: who may use it, what it does, and that its document tells the truth."""

import re

import jsonschema_rs
import pytest

from gateway.store.database import StoreError
from tests.support import operations
from tests.support.gateways import OPS_TOKEN
from tests.support.operations import admin

on_each_store = operations.on_each_store


def endpoints(gateway):
    paths = admin(gateway, "GET", "/openapi.json").json()["paths"]
    return [(method.upper(), path.removeprefix("/admin")) for path, methods in paths.items() for method in methods]


def all_pages(gateway, path, **query):
    rows, after = [], ""
    while after is not None:
        page = admin(gateway, "GET", path, params={**query, "limit": 2, "after": after}).json()
        assert 0 < len(page["data"]) <= 2
        rows, after = rows + page["data"], page["next"]
    return rows


def test_only_the_operations_token_opens_anything(gateway):
    wrong = [None, gateway.key, gateway.new_key(admin=True), OPS_TOKEN[:-1], OPS_TOKEN + "x"]
    for method, path in [*endpoints(gateway), ("GET", "/openapi.json"), ("GET", ""), ("PUT", "/nothing")]:
        for token in wrong:
            response = admin(gateway, method, path, token, json={"name": "mine"})
            assert (response.status_code, response.json()["error_code"]) == (401, "UNAUTHORIZED"), path
    assert response.headers["www-authenticate"] == 'Bearer realm="gateway"'
    assert gateway.audited(response)["decision"] == "deny"
    assert gateway.sql("SELECT name FROM orgs") == [{"name": "default"}]
    assert gateway.request("GET", "/admin/orgs", OPS_TOKEN).status_code == 404  # not on the agents' listener


def test_without_a_token_the_api_and_dashboard_are_off(serve):
    gateway = serve(ops={"token": None})
    for path in ("/admin/orgs", "/dashboard", "/"):
        response = gateway.http.get(gateway.ops_url + path, headers={"authorization": "Bearer"})
        assert response.status_code == 404
        assert "ops.token" in response.json()["recovery_hint"]
    assert gateway.http.get(f"{gateway.ops_url}/metrics").status_code == 200


def test_a_reload_changes_the_token(gateway):
    gateway.reload(ops={"token": "another-token-0123"})
    assert [admin(gateway, "GET", "/orgs", t).status_code for t in (OPS_TOKEN, "another-token-0123")] == [401, 200]


def test_a_customer_is_set_up_billed_and_cut_off_as_the_document_describes(on_each_store):
    gateway = on_each_store()
    described, used = admin(gateway, "GET", "/openapi.json").json(), set()

    def ask(method, route, value="", status=200, **more):
        response = admin(gateway, method, re.sub("{.*}", value, route), **more)
        assert response.status_code == status, response.text
        replies = described["paths"][f"/admin{route}"][method.lower()]["responses"]
        schema = replies.get(str(status), replies["default"])["content"]["application/json"]["schema"]
        strict = {
            name: {**part, "additionalProperties": False} for name, part in described["components"]["schemas"].items()
        }
        jsonschema_rs.validate({**schema, "components": {"schemas": strict}}, response.json())
        used.add((method, route))
        return response.json()

    ask("POST", "/orgs", status=201, json={"name": "acme"})
    assert ask("POST", "/orgs", status=409, json={"name": "acme"})["error_code"] == "CONFLICT"
    payment = {"org": "acme", "amount_usd": "12.50", "ref": "invoice-1"}
    assert [ask("POST", "/credits", json=payment)["applied"] for _ in range(2)] == [True, False]
    ask("POST", "/credits", json={"org": "acme", "amount_usd": "2.50", "remove": True})
    key = ask("POST", "/keys", status=201, json={"org": "acme", "budget_usd": "5", "per": "day"})
    call = gateway.call(key=key["key"])
    gateway.request("GET", "/fetch/unlisted.example/", key["key"])
    gateway.call(key=key["key"])

    assert ask("GET", "/orgs/{name}", "acme") == gateway.command_json("credits", "show", "acme")
    assert ask("GET", "/orgs")["data"][0]["balance_usd"] == "9.99995"
    assert [entry["amount_usd"] for entry in ask("GET", "/credits", params={"org": "acme"})["data"]] == [
        "-2.50",
        "12.50",
    ]
    assert ask("GET", "/keys/{id}", key["id"])["spent_usd"] == "0.00005"
    assert ask("PATCH", "/keys/{id}", key["id"], json={"budget_usd": None})["per"] is None
    assert ask("GET", "/usage", params={"org": "acme"})["data"] == gateway.command_json("usage", "--org", "acme")
    assert ask("GET", "/audit/hosts")["data"][0]["host"] == "unlisted.example"
    assert ask("GET", "/trouble", params={"request_id": call.headers["x-request-id"]}) == [gateway.audited(call)]
    for query in ({}, {"org": "acme", "period": "24h"}):
        assert ask("GET", "/overview", params=query)["spend_usd"] == "0.00005"
        assert [row["error_code"] for row in ask("GET", "/trouble", params=query)] == ["DOMAIN_NOT_ALLOWED"]

    assert (
        ask("PATCH", "/orgs/{name}", "acme", json={"budget_usd": "9", "per": "month"})["budget_spent_usd"] == "0.00005"
    )
    key |= ask("POST", "/keys/{id}/rotate", key["id"])
    assert gateway.call(key=key["key"], user="ann", headers={"x-gateway-tags": "env=prod"}).status_code == 200
    rows = ask("GET", "/usage", params={"by": ["key", "user", "tag:env"]})["data"]
    assert [(row["user"], row["tag:env"], row["calls"]) for row in rows] == [(None, None, 2), ("ann", "prod", 1)]
    assert ask("GET", "/audit", params={"user": "ann"})["data"][0]["tags"] == {"env": "prod"}
    wanted = {"orgs": {"beta": {"keys": {"ci": {"budget_usd": "1"}}}}}
    assert [len(ask("POST", "/apply", json=wanted | {"dry_run": dry})["changes"]) for dry in (True, False, False)] == [
        2,
        2,
        0,
    ]
    assert ask("POST", "/apply", json={"orgs": {"beta": {}}})["unlisted"][0]["name"] == "ci"

    for target in ("model:up/m", "https://unlisted.example/"):
        explained = ask("GET", "/explain", params={"method": "GET", "target": target, "key_id": key["id"]})
        assert explained == gateway.command_json("explain", "GET", target, "--key", key["id"])
    assert ask("GET", "/alerts")["data"] == []
    assert admin(gateway, "GET", "/usage/csv?by=user").text.splitlines()[2] == "ann,1,11,7,0,0.000025,0.00"
    used.add(("GET", "/usage/csv"))

    ask("DELETE", "/keys/{id}", key["id"])
    assert gateway.call(key=key["key"]).status_code == 401
    assert [listed["status"] for listed in ask("GET", "/keys", params={"org": "acme"})["data"]] == ["revoked"]
    changes = ask("GET", "/audit", params={"org": "acme", "kind": "admin"})["data"]
    assert [change["action"] for change in changes] == [
        "delete",
        *["update"] * 3,
        "create",
        "update",
        "update",
        "create",
    ]
    assert {change["agent"] for change in changes} == {"admin-api"}
    assert used == {each for each in endpoints(gateway) if not each[1].startswith("/console/")}


def test_pages_hold_every_row_once(on_each_store):
    gateway = on_each_store()
    for number in range(5):
        gateway.call(key=gateway.new_org(f"org{number}"))
        admin(gateway, "POST", "/credits", json={"org": "default", "amount_usd": f"{number + 1}"})
    assert all_pages(gateway, "/orgs") == gateway.command_json("orgs", "list")
    assert all_pages(gateway, "/keys") == gateway.command_json("keys", "list")
    assert all_pages(gateway, "/audit") == gateway.command_json("audit")
    assert [row["org"] for row in all_pages(gateway, "/usage", by="org")] == [f"org{number}" for number in range(5)]
    assert [float(row["amount_usd"]) for row in all_pages(gateway, "/credits", org="default")] == [5, 4, 3, 2, 1, 100]


MISTAKES = [
    ("GET", "/nothing", None, 404, "no route"),
    ("PUT", "/orgs", None, 405, "PUT"),
    ("GET", "/orgs/nobody", None, 404, "nobody"),
    ("GET", "/keys/a%00b", None, 400, "printable"),
    ("GET", "/orgs?limit=0", None, 400, "limit"),
    ("GET", "/orgs?limit=many", None, 400, "limit"),
    ("GET", "/orgs?limit=1&limit=2", None, 400, "twice"),
    ("GET", "/orgs?after=%00", None, 400, "after"),
    ("GET", "/audit?desicion=deny", None, 400, "desicion"),
    ("GET", "/audit?since=soon", None, 400, "since"),
    ("GET", "/audit?since=1h&until=2h", None, 400, "until"),
    ("GET", "/usage?by=colour", None, 400, "by"),
    ("GET", "/usage?by=tag:", None, 400, "tag's name"),
    ("GET", "/usage?since=1h&until=2h", None, 400, "until"),
    ("GET", "/usage?after=%C3%A9", None, 400, "after"),
    ("GET", "/usage?by=day&after=WyJ4Il0=", None, 400, "after"),
    ("PATCH", "/orgs/default", b'{"per": "day"}', 400, "needs a budget"),
    ("PATCH", "/orgs/default", b"{}", 400, "Nothing"),
    ("POST", "/apply", b'{"orgs": {"a": {"budget": "1"}}}', 400, "budget"),
    ("POST", "/keys", b'{"org": "default", "tags": {"a": "b,c"}}', 400, "comma"),
    ("GET", "/credits", None, 400, "org"),
    ("GET", "/credits?org=default&after=99999999999999999999", None, 400, "after"),
    ("POST", "/orgs", b"", 400, "empty"),
    ("POST", "/orgs", b"{", 400, "JSON"),
    ("POST", "/orgs", b'{"name": "\\ud800"}', 400, "JSON"),
    ("POST", "/orgs", b'{"name": "<b>"}', 400, "name"),
    ("POST", "/orgs", b'{"name": ' + b"[" * 30_000 + b"]" * 30_000 + b"}", 400, "nested"),
    ("POST", "/orgs", b" " * 70_000, 413, "larger"),
    ("POST", "/credits", b'{"org": "default", "amount_usd": 0.1}', 400, "amount_usd"),
    ("POST", "/credits", b'{"org": "default", "amount_usd": "-1"}', 400, "negative"),
    ("POST", "/keys", b'{"org": "default", "budget": "1"}', 400, "budget"),
    ("POST", "/keys", b'{"org": "default", "roles": ["ghost"]}', 400, "ghost"),
]


def test_a_mistake_gets_the_error_document_and_names_its_cause(on_each_store):
    gateway = on_each_store()
    for method, path, body, status, cause in MISTAKES:
        response = admin(gateway, method, path, content=body)
        error = response.json()
        assert (response.status_code, cause in error["message"]) == (status, True), (path, error)
        assert response.headers["x-gateway-error-code"] == error["error_code"]
        assert response.headers["x-request-id"] == error["request_id"]
    assert gateway.http.post(f"{gateway.ops_url}/metrics").headers["allow"] == "GET, HEAD"


@pytest.mark.parametrize(("cause", "code"), [(StoreError, "GATEWAY_UNAVAILABLE"), (KeyError, "INTERNAL_ERROR")])
def test_the_gateways_own_failure_is_a_document_too(gateway, monkeypatch, cause, code):
    async def fail(*arguments):
        raise cause("a private detail")

    monkeypatch.setattr(gateway.services.store.database, "report", fail)
    response = admin(gateway, "GET", "/orgs")
    assert response.json()["error_code"] == code
    assert "private" not in response.text
