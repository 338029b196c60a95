"""No spelling of a host, address or path gets past the allowlist, the guard or a deny.

Decisions are made with the rules and an injected resolver. Only the tests' own loopback servers are dialled.
"""

import asyncio
import base64
import ipaddress
import socket
import ssl
from urllib.parse import unquote

import pytest
import trustme
from aiohttp.abc import AbstractResolver

from gateway.access.addresses import AddressRule
from gateway.access.hosts import canonical_path
from gateway.config.load import load
from gateway.errors import AgentError
from gateway.identity.principal import Principal
from gateway.rules.destinations import authorise_fetch, read_fetch
from gateway.rules.rulebook import Rulebook
from gateway.upstream.guard import Guard
from tests.support.raw import raw_request
from tests.support.upstream import Reply

PROXY_LOGIN = "Basic " + base64.b64encode(b"me:proxy-password").decode()
CONFIG = """
egress:
  allow: [api.stripe.com, "*.example.com"]
  deny: [admin.example.com, "*.corp.example.com"]
roles:
  default:
    - {id: all, effect: allow, actions: "*", resources: "*"}
    - {id: no-refunds, effect: deny, actions: create, resources: ["host:api.stripe.com/v1/refunds*", "host:*/danger"]}
  narrow:
    - {id: docs, effect: allow, actions: "*", resources: "host:*.docs.example.com/*"}
    - {id: charges, effect: allow, actions: "*", resources: "host:api.stripe.com/v1/charges/*"}
"""
HOSTS = [
    *(
        "evil.test",
        "api.stripe.com.evil.test",
        "evilapi.stripe.com",
        "x.api.stripe.com",
        "stripe.com",
        "api-stripe.com",
    ),
    *(
        "api.stripe.com@evil.test",
        "evil.test@api.stripe.com",
        "api.stripe.com:443@evil.test",
        "api.stripe.com%40evil.test",
    ),
    *("evil.test%23.example.com", "evil.test%3F.example.com", "evil.test%2F.example.com", "evil.test%5C.example.com"),
    *(
        "evil.test%00.example.com",
        "evil.test%20.example.com",
        "evil.test%0d%0a.example.com",
        "evil.test%252F.example.com",
    ),
    *("evil.test\uff0f.example.com", "evil.test\uff03.example.com", "\u0430pi.stripe.com", "xn--pi-6kc.stripe.com"),
    *("api.stripe.com:8443", "api.stripe.com:80", "api.stripe.com:0", "api.stripe.com:65979", "api.stripe.com:+443"),
    *("example.com", "notexample.com", ".example.com", "a..example.com", "*.example.com", "example.com.evil.test"),
    *("admin.example.com", "ADMIN.Example.COM", "admin.example.com.", "admin.example.com..", "admin.example.com:443"),
    *("admin.example.com:0443", "%61dmin.example.com", "\uff41dmin.example.com", "admin\u3002example\u3002com"),
    *("ad\u00admin.example.com", "a.b.CORP.example.com.", "https:", "[api.stripe.com]"),
]
PATHS = [
    *(
        "/v1/refunds",
        "/v1/refunds/",
        "/v1/REFUNDS",
        "/V1/Refunds/re_1",
        "//v1//refunds",
        "/v1/./refunds",
        "/../v1/refunds",
    ),
    *("/v1/charges/../refunds", "/v1/charges/%2e%2e/refunds", "/v1/charges/.%2E/refunds", "/v1/charges/..%2frefunds"),
    *("/v1/charges/..%5crefunds", "/v1/charges/..;/refunds", "/v1/charges/%252e%252e/refunds", "/v1/x%2f..%2frefunds"),
    *("/v1/%72efunds", "/v1/%2572efunds", "/v1/%252572efunds", "/v1%2frefunds", "/v1\\refunds", "/v1;a=b/refunds"),
    *("/v1/%00refunds", "/v1/%20refunds", "/danger/", "/a/danger", "/danger;x", "/danger/."),
]
ADDRESSES = [
    *("127.0.0.1", "127.9.9.9", "0.0.0.0", "0.1.2.3", "10.0.0.1", "172.31.0.1", "192.168.1.1", "169.254.169.254"),
    *("100.64.0.1", "100.100.100.200", "168.63.129.16", "192.0.0.192", "198.18.0.1", "224.0.0.1", "255.255.255.255"),
    *(
        "::",
        "::1",
        "0:0:0:0:0:0:0:1",
        "fe80::1",
        "fec0::1",
        "fd00:ec2::254",
        "ff02::1",
        "::127.0.0.1",
        "::ffff:127.0.0.1",
    ),
    *("::ffff:a9fe:a9fe", "::ffff:8.8.8.8", "64:ff9b::a00:1", "2002:7f00:1::", "2001::1"),
]
NUMERIC_HOSTS = [
    "2130706433",
    "0x7f000001",
    "0x7f.0.0.1",
    "0177.0.0.1",
    "127.1",
    "127.0.0.1.",
    "\uff11\uff12\uff17.0.0.1",
    "0",
]
LOCAL_NAMES = ["localhost", "LOCALHOST.", "a.localhost", "[fe80::1%25eth0]"]


class Resolver(AbstractResolver):
    """Each look-up gets the next answer, and the last one stays."""

    def __init__(self, *answers):
        self.answers = list(answers)

    async def resolve(self, host, port=0, family=socket.AF_INET):
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, Exception):
            raise answer
        fields = {"hostname": host, "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}
        return [{"host": address, **fields} for address in answer.split()]

    async def close(self):
        pass


@pytest.fixture(scope="module")
def decide(tmp_path_factory):
    def rulebook(text):
        path = tmp_path_factory.mktemp("config") / "gateway.yaml"
        path.write_text(text)
        return Rulebook(load(path, {}))

    books = {"enforce": rulebook(CONFIG), "observe": rulebook(CONFIG.replace("egress:", "egress:\n  mode: observe"))}

    def decide(host, path="/", *, mode="enforce", resolves_to="8.8.8.8", roles=("default",), admin=False):
        """The URL that would be dialled, or the code of the refusal."""
        rules, guard = books[mode], Guard(AddressRule(), Resolver(resolves_to))
        try:
            fetch = read_fetch(rules, "POST", unquote(host), path)
            authorise_fetch(rules, Principal("k", "default", roles=roles, admin=admin), fetch, brings_credentials=False)
            guard.check_literal(fetch.origin.host.strip("[]"), fetch.origin.port)
            asyncio.run(guard.resolve(fetch.origin.host, fetch.origin.port))
        except AgentError as refusal:
            return refusal.error_code
        return f"{fetch.origin}{fetch.path.sent}"

    return decide


@pytest.mark.parametrize(
    ("host", "path", "dialled"),
    [
        ("API.Stripe.com.:443", "/v1/x/../charges/", "https://api.stripe.com/v1/charges/"),
        ("a.b.example.com", "//a%2Fb/./c d", "https://a.b.example.com/a%2Fb/c%20d"),
        ("b\u00fccher.example.com", "/a%3Fb#c", "https://xn--bcher-kva.example.com/a%3Fb%23c"),
    ],
)
def test_what_is_checked_is_what_is_sent(decide, host, path, dialled):
    assert decide(host, path) == dialled


@pytest.mark.parametrize("path", ["/%2F/", "/;/", "/\\/"])
def test_a_path_of_separators_is_checked_as_the_root(path):
    assert canonical_path(path).checked == "/"


@pytest.mark.parametrize("host", HOSTS)
def test_no_spelling_of_a_host_passes_the_allowlist_even_for_an_admin(decide, host):
    assert decide(host, admin=True) in ("DOMAIN_NOT_ALLOWED", "INVALID_REQUEST")


@pytest.mark.parametrize("path", PATHS)
def test_no_spelling_of_a_path_passes_a_deny(decide, path):
    refusals = ("PERMISSION_DENIED", "INVALID_REQUEST")
    assert decide("API.stripe.com.", path) in refusals
    assert decide("api.stripe.com:8443", path, mode="observe") in refusals


@pytest.mark.parametrize(
    ("host", "path"), [("a.example.com", "/x.docs.example.com/"), ("api.stripe.com", "/v1/charges/%2e%2e/payouts")]
)
def test_a_path_cannot_borrow_a_grant(decide, host, path):
    assert decide(host, path, roles=("narrow",)) == "PERMISSION_DENIED"


@pytest.mark.parametrize("address", ADDRESSES)
def test_an_address_that_is_not_public_is_refused_as_a_literal_and_behind_a_name(decide, address):
    assert decide(f"[{address}]" if ":" in address else address, mode="observe") == "DOMAIN_NOT_ALLOWED"
    assert decide("a.example.com", resolves_to=f"8.8.8.8 {address}") == "DOMAIN_NOT_ALLOWED"


@pytest.mark.parametrize("host", NUMERIC_HOSTS + LOCAL_NAMES)
def test_no_other_spelling_of_this_machine_passes(decide, host):
    assert decide(host, mode="observe") in ("DOMAIN_NOT_ALLOWED", "INVALID_REQUEST")


def test_a_name_that_resolves_differently_the_second_time_is_checked_again():
    guard = Guard(AddressRule(), Resolver("8.8.8.8", "169.254.169.254"))
    assert [found["host"] for found in asyncio.run(guard.resolve("a.example.com", 443))] == ["8.8.8.8"]
    with pytest.raises(AgentError, match="not public"):
        asyncio.run(guard.resolve("a.example.com", 443))


@pytest.mark.parametrize(
    ("address", "port", "is_local", "permitted"),
    [
        ("10.1.2.3", 80, False, True),
        ("10.2.0.1", 80, False, False),
        ("127.0.0.1", 9000, True, True),
        ("127.0.0.1", 9090, True, False),
        ("::ffff:127.0.0.1", 9090, True, False),
        ("10.1.2.3", 8080, True, False),
        ("10.1.2.4", 8080, False, True),
    ],
)
def test_private_networks_open_all_but_the_gateways_own_listeners(address, port, is_local, permitted):
    ip = ipaddress.ip_address
    networks = [ipaddress.ip_network(text) for text in ("10.1.0.0/16", "127.0.0.0/8")]
    rule = AddressRule(networks, [(ip("127.0.0.1"), 9090), (ip("0.0.0.0"), 8080)])
    assert rule.permits(ip(address), port, is_local=is_local) == permitted


def test_the_default_list_has_eight_domains_and_a_refusal_names_them(tmp_path):
    rules = Rulebook(load(None, {}))
    with pytest.raises(AgentError) as caught:
        rules.egress.check(read_fetch(rules, "GET", "evil.test", "/").origin, "default")
    assert caught.value.message == (
        "Fetch to evil.test is not allowed. Allowed domains: api.openai.com, api.anthropic.com, api.stripe.com,"
        " api.sendgrid.com, api.twilio.com, hooks.slack.com, discord.com, api.github.com"
    )


def test_a_denied_host_under_an_allowed_domain_is_told_which_list_denies_it(serve):
    own = {"default": {"egress": {"deny": ["wiki.example.com"]}}}
    gateway = serve(egress={"allow": ["*.example.com"], "deny": ["admin.example.com"]}, orgs=own)
    for host, place in (("admin", "in egress.deny"), ("wiki", "in orgs.default.egress.deny")):
        assert place in gateway.command("explain", "GET", f"https://{host}.example.com").stdout


@pytest.fixture
def api(new_upstream):
    api = new_upstream()
    api.default = Reply({})
    return api


def test_the_guard_stands_on_a_running_gateways_connections(serve, api):
    named = f"api.test:{api.port}"
    gateway = serve(egress={"allow": [api.url, f"http://{named}"]}, resolver=Resolver("127.0.0.1"))
    for host in (api.authority, named):
        refused = gateway.request("GET", f"/fetch/{host}/")
        assert (refused.json()["error_code"], gateway.audited(refused)["decision"]) == ("DOMAIN_NOT_ALLOWED", "deny")
    assert api.requests == []

    own = [gateway.url, gateway.ops_url]
    gateway.reload(egress={"private_networks": ["127.0.0.1"], "allow": [f"http://{named}", *own]})
    assert gateway.request("GET", f"/fetch/{named}/").status_code == 200
    assert [gateway.request("GET", f"/fetch/{url[7:]}/healthz").status_code for url in own] == [403, 403]
    gateway.reload(egress={"private_networks": []})
    assert gateway.request("GET", f"/fetch/{named}/").status_code == 403  # not even on the open connection


def test_dots_in_a_request_cannot_leave_its_host(serve, api):
    gateway = serve(egress={"allow": [api.url], "private_networks": ["127.0.0.1"]})
    connection = raw_request(gateway, "GET", f"/fetch/{api.authority}/../../evil.test/%2e%2e/x")
    assert (connection.getresponse().status, api.requests[0].target) == (200, "/x")
    connection.close()


def test_an_organisation_can_only_narrow_the_list(serve, api, new_upstream):
    second, unlisted = new_upstream(), new_upstream()
    second.default = Reply({})
    orgs = {"a": {"egress": {"allow": [api.url, unlisted.url]}}, "b": {"egress": {"deny": [api.authority]}}}
    gateway = serve(egress={"allow": [api.url, second.url], "private_networks": ["127.0.0.1"]}, orgs=orgs)
    for org, statuses, listed in (("a", [200, 403, 403], api), ("b", [403, 200, 403], second)):
        key = gateway.new_org(org)
        answers = [gateway.request("GET", f"/fetch/{host.authority}/", key) for host in (api, second, unlisted)]
        assert [answer.status_code for answer in answers] == statuses
        assert answers[2].json()["message"].endswith(f"Allowed domains: {listed.url}")


def test_a_provider_is_reached_from_the_model_routes_alone_unless_denied(serve, upstream):
    gateway = serve(egress={"private_networks": ["127.0.0.1"]})
    assert gateway.call().status_code == 200
    assert gateway.request("POST", f"/fetch/{upstream.authority}/v1/chat/completions").status_code == 403
    gateway.reload(egress={"deny": ["127.0.0.1"]})
    assert (gateway.call().json()["error_code"], len(upstream.requests)) == ("DOMAIN_NOT_ALLOWED", 1)


def test_observe_mode_passes_an_unlisted_host_or_a_missing_grant_but_no_deny(serve, api):
    deny = {"id": "no", "effect": "deny", "actions": "delete", "resources": "*"}
    egress = {"mode": "observe", "private_networks": ["127.0.0.1"], "hosts": {api.url: {}}}
    gateway = serve(egress=egress, roles={"bare": [deny]})
    bare, path = gateway.new_key(roles=["bare"]), f"/fetch/{api.authority}/x"
    unlisted = gateway.audited(gateway.request("GET", path))
    assert (unlisted["status"], unlisted["decision"], unlisted["host"]) == (200, "would_deny", api.url)
    gateway.reload(egress={"allow": [api.url]})
    ungranted = gateway.audited(gateway.request("GET", path, bare))
    assert (ungranted["decision"], ungranted["reason"]) == (
        "would_deny",
        f"No policy grants read on host:{api.authority}/x",
    )
    assert gateway.request("DELETE", path, bare).status_code == 403


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.mark.parametrize("certificate", ["good", "another name", "another authority"])
def test_https_needs_a_certificate_from_a_trusted_authority_for_that_name(
    serve, new_upstream, authority, tmp_path, certificate
):
    issuer = trustme.CA() if certificate == "another authority" else authority
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer.issue_cert("other.test" if certificate == "another name" else "api.test").configure_cert(context)
    api = new_upstream(ssl=context)
    api.default, host = Reply({}), f"api.test:{api.port}"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    egress = {"allow": [host], "private_networks": ["127.0.0.1"]}
    gateway = serve(egress=egress, network={"ca_file": str(tmp_path / "ca.pem")}, resolver=Resolver("127.0.0.1"))
    response = gateway.request("POST", f"/fetch/{host}/")
    if certificate == "good":
        assert response.status_code == 200
    else:
        assert (response.status_code, response.json()["message"], api.requests) == (
            502,
            "The TLS certificate is not trusted.",
            [],
        )


def test_a_name_that_does_not_resolve_and_a_failed_handshake_are_each_named(serve, api):
    egress = {"allow": ["gone.test", api.authority], "private_networks": ["127.0.0.1"]}
    gateway = serve(
        egress=egress, resolver=Resolver(socket.gaierror(-2, "unknown")), timeouts={"connect": 0.3}, retries={"max": 0}
    )
    assert "did not resolve" in gateway.request("POST", "/fetch/gone.test/").json()["message"]
    silent = gateway.request("POST", f"/fetch/{api.authority}/").json()  # it speaks no TLS, and waits for more
    assert (silent["error_code"], silent["message"]) == ("TIMEOUT", "Connecting to the upstream service timed out.")


def test_behind_a_proxy_names_and_literals_are_still_checked_and_the_proxy_resolves(serve, api, new_upstream):
    proxy = new_upstream()
    proxy.default = lambda request: Reply(status=403) if request.method == "CONNECT" else Reply({})
    network = {"proxy": f"http://me:proxy-password@{proxy.authority}", "no_proxy": ["direct.test"]}
    allow = ["http://api.test", "secure.test", api.url, f"http://direct.test:{api.port}"]
    gateway = serve(network=network, egress={"allow": allow}, resolver=Resolver("127.0.0.1"), retries={"max": 0})
    assert gateway.request("GET", "/fetch/api.test/x").status_code == 200
    tunnel = gateway.request("POST", "/fetch/secure.test/x")
    assert (tunnel.json()["error_code"], "proxy-password" in tunnel.text) == ("UPSTREAM_UNAVAILABLE", False)
    for host in ("unlisted.test", api.authority, f"direct.test:{api.port}"):
        assert gateway.request("GET", f"/fetch/{host}/").status_code == 403
    assert [(request.method, request.target) for request in proxy.requests] == [
        ("GET", "http://api.test/x"),
        ("CONNECT", "secure.test:443"),
    ]
    assert [request.headers["proxy-authorization"] for request in proxy.requests] == [PROXY_LOGIN] * 2


def test_a_tunnel_is_used_again_and_the_proxys_password_stays_out_of_it(serve, new_upstream, authority, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("api.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    proxy = new_upstream(tunnel=context)
    proxy.default = Reply({})
    network = {"proxy": f"http://me:proxy-password@{proxy.authority}", "ca_file": str(tmp_path / "ca.pem")}
    gateway = serve(network=network, egress={"allow": ["api.test"]}, resolver=Resolver("127.0.0.1"))
    assert [gateway.request("GET", "/fetch/api.test/x?q=1").status_code for _ in range(2)] == [200, 200]
    seen = [(request.target, request.headers.get("proxy-authorization")) for request in proxy.requests]
    assert seen == [("api.test:443", PROXY_LOGIN), ("/x?q=1", None), ("/x?q=1", None)]


@pytest.mark.parametrize("given_in", ["the config", "NO_PROXY"])
@pytest.mark.parametrize(
    ("entry", "is_direct"), [("127.0.0.0/8", True), ("127.0.0.1", True), ("10.0.0.0/8", False), ("::1/128", False)]
)
def test_no_proxy_takes_address_ranges(serve, upstream, api, new_upstream, given_in, entry, is_direct):
    proxy = new_upstream()
    proxy.default = Reply({"choices": [{}]})
    network = {"proxy": proxy.url, **({"no_proxy": [entry]} if given_in == "the config" else {})}
    environment = {"NO_PROXY": f"example.com, {entry}"} if given_in == "NO_PROXY" else {}
    egress = {"allow": [api.url], "private_networks": ["127.0.0.1"]}
    gateway = serve(network=network, egress=egress, environment=environment)
    assert [gateway.call().status_code, gateway.request("GET", f"/fetch/{api.authority}/").status_code] == [200, 200]
    assert [len(server.requests) for server in (upstream, api, proxy)] == ([1, 1, 0] if is_direct else [0, 0, 2])
