"""The five outcomes of a permission check: in Python, on a running gateway, in its audit and in `gateway explain`."""

import json

import pytest

from gateway.access import Actor, PermissionDenied, Policy, assert_can_perform, can_perform
from tests.support.gateways import eventually, run_command
from tests.support.upstream import Reply

ROLES = {
    "support": [
        {"id": "work", "effect": "allow", "actions": ["read", "create"], "resources": ["host:*"]},
        {"id": "no-refunds", "effect": "deny", "actions": ["create"], "resources": ["host:*/refunds*"]},
    ],
    "system": [{"id": "jobs", "effect": "allow", "actions": ["read"], "resources": ["*"]}],
}
OUTCOMES = [
    (["--admin", "--role", "support"], "POST", "/refunds", True, "Organisation admin"),
    (["--agent", "bare"], "GET", "/x", False, "Actor has no roles assigned"),
    (["--system"], "GET", "/x", True, "Allowed by policy: jobs"),
    (["--system"], "POST", "/x", False, "No policy grants create on host:{host}/x"),
    (["--role", "support"], "POST", "/Refunds/1", False, "Denied by policy: no-refunds"),
    (["--role", "support"], "POST", "/charges", True, "Allowed by policy: work"),
    (["--role", "support"], "DELETE", "/charges", False, "No policy grants delete on host:{host}/charges"),
]


@pytest.mark.parametrize(("who", "method", "path", "allowed", "reason"), OUTCOMES)
def test_each_outcome_has_its_reason_everywhere(serve, upstream, who, method, path, allowed, reason):
    egress = {"allow": [upstream.url], "private_networks": ["127.0.0.1"]}
    gateway = serve(roles=ROLES, agents={"bare": {}}, egress=egress)
    upstream.default, reason = Reply({}), reason.format(host=upstream.authority)
    key = gateway.command_json("keys", "create", "--org", "default", *who)

    response = gateway.request(method, f"/fetch/{upstream.authority}{path}?secret=1", key["key"])
    line = gateway.audited(response)
    assert (response.status_code, len(upstream.requests)) == ((200, 1) if allowed else (403, 0))
    for asked in (["--key", key["id"]], who):
        explained = gateway.command_json("explain", *asked, method, upstream.url + path)
        assert (explained["allowed"], explained["reason"]) == (allowed, reason)
        assert [explained[name] for name in ("decision", "action", "resource")] == [
            line[name] for name in ("decision", "action", "resource")
        ]
    if not allowed:
        assert response.json()["message"] == f"Permission denied: {reason}"
        (stored,) = eventually(lambda: gateway.command_json("audit", "--decision", "deny"))
        assert (stored["key_id"], stored["reason"], stored["resource"]) == (key["id"], reason, line["resource"])


def test_the_engine_is_usable_from_python():
    roles = {name: [Policy(**policy) for policy in policies] for name, policies in ROLES.items()}
    actor = Actor("ada", roles=["support"])
    decision = can_perform(actor, "create", "host:a.test/refunds", roles)
    assert (decision.allowed, decision.matched_policy, decision.evaluated_policies) == (False, "no-refunds", 2)
    assert assert_can_perform(actor, "read", "host:a.test/refunds", roles).matched_policy == "work"
    with pytest.raises(PermissionDenied, match="Permission denied: No policy grants call on model:a/b") as caught:
        assert_can_perform(actor, "call", "model:a/b", roles)
    assert (caught.value.actor, caught.value.action, caught.value.resource) == (actor, "call", "model:a/b")


def test_a_key_whose_role_was_removed_is_denied_everything(serve):
    gateway = serve(roles=ROLES)
    key = gateway.new_key(roles=["default", "support"])
    assert gateway.call(key=key).status_code == 200
    gateway.reload(roles={"support": None})
    assert gateway.call(key=key).json()["message"].startswith("Permission denied: Role support is not in the config")


REVIEWED = """
store: "${DATABASE_URL}"
providers: {openai: {api_keys: ["${OPENAI_API_KEY}"]}}
models: {smart: [openai/gpt-5, sandbox/echo]}
egress: {allow: [api.stripe.com, mcp.example.com, "http://10.0.0.1"]}
tools:
  refund: {method: POST, url: "https://api.stripe.com/v1/refunds", headers: {authorization: "Bearer ${STRIPE_KEY}"}}
  balance: {url: "https://api.stripe.com/v1/balance"}
  payouts: {url: "https://api.stripe.com/v1/payouts", resource: funds}
mcp: {docs: {url: "https://mcp.example.com/mcp"}, wiki: {url: "https://mcp.example.com/wiki"}}
roles:
  default:
    - {id: all, effect: allow, actions: "*", resources: "*"}
    - {id: read-only, effect: deny, actions: create, resources: ["host:*/wiki", "tool:refnd"]}
    - {id: no, effect: deny, actions: "*", resources: ["model:openai/*", "host:*/v1/refunds*", "mcp:docs/delete*"]}
"""


@pytest.mark.parametrize(
    ("method", "target", "outcome", "said"),
    [
        ("get", "API.stripe.com/v1/charges?x=1", "allow", "read on host:api.stripe.com/v1/charges"),
        ("create", "/fetch/api.stripe.com/v1/refunds", "deny", "Denied by policy: no"),
        ("GET", "http://api.stripe.com/", "deny", "is not allowed"),
        ("GET", "http://10.0.0.1/", "deny", "not public"),
        ("call", "model:gpt-5", "deny", "call on model:openai/gpt-5"),
        ("POST", "model:smart", "allow", "deny: call on model:openai/gpt-5"),
        ("POST", "/tools/refund", "deny", "Denied by policy: no"),
        ("call", "tool:balance", "allow", "read on tool:balance"),
        ("read", "funds", "allow", "read on funds"),
        ("POST", "https://mcp.example.com/MCP/", "deny", "reached only at /mcp/docs"),
        ("call", "mcp:wiki/edit", "deny", "Denied by policy: read-only"),
        ("call", "mcp:docs/delete_page", "deny", "Denied by policy: no"),
        ("call", "mcp:docs/search", "allow", "Allowed by policy: all"),
    ],
)
def test_explain_runs_in_a_review_with_no_store_or_secrets(tmp_path, method, target, outcome, said):
    path = tmp_path / "gateway.yaml"
    path.write_text(REVIEWED)
    results = {
        word: run_command("explain", "--config", path, "--expect", word, method, target) for word in ("allow", "deny")
    }
    assert {word: result.returncode for word, result in results.items()} == {"allow": 1, "deny": 1, outcome: 0}
    assert said in results[outcome].stdout
    assert json.loads(run_command("explain", "--config", path, "--json", method, target).stdout)["decision"] == outcome
    assert list(tmp_path.iterdir()) == [path]


def test_explain_refuses_a_mistyped_role_rather_than_report_a_deny():
    result = run_command("explain", "--role", "defalt", "--expect", "deny", "GET", "a.test")
    assert (result.returncode, "did you mean default?" in result.stderr) == (1, True)


def test_a_mistyped_tool_fails_an_expectation_and_is_warned_of(tmp_path):
    path = tmp_path / "gateway.yaml"
    path.write_text(REVIEWED)
    explained = run_command("explain", "--config", path, "--expect", "deny", "call", "tool:refnd")
    assert (explained.returncode, "did you mean refund?" in explained.stderr) == (1, True)
    assert "warning: the policy read-only" in run_command("check", "--no-secrets", "--config", path).stdout


def test_an_organisations_rules_bind_it_in_any_letter_case(serve, upstream):
    orgs = {"GLOBEX": {"limits": {"key": {"per_minute": 1, "burst": 1}}, "egress": {"deny": ["127.0.0.1"]}}}
    gateway = serve(orgs=orgs)
    key = gateway.new_org("Globex")
    assert [gateway.call(key=key).status_code for _ in range(2)] == [403, 429]
