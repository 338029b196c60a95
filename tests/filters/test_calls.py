"""`secrets` and `patterns`, on every kind of call."""

import gzip
import json

import anthropic
import httpx
import pytest

from tests.filters import made_up
from tests.filters.made_up import AWS, AWS_MASK, GITHUB, compact, escaped, in_base64, percent
from tests.support import replies
from tests.support.gateways import OPS_TOKEN, PROVIDER_KEY, eventually
from tests.support.tunnels import proxy_url, serve_proxy
from tests.support.upstream import Reply

EMPLOYEE = {"employee_id": "EMP-[0-9]{6}"}
GZIP = {"content-encoding": "gzip"}


def ways_out(api):
    """For each: the place that is reported, the path, and the rest of the request."""
    said = f"the key is\n{AWS}"

    def model(dialect, name="up/m", **fields):
        path, body = replies.request(dialect, name, **fields)
        return path, {"content": compact(body).replace(AWS.encode(), (AWS[:2] + escaped(AWS[2:])).encode())}

    def rpc(name):
        params = {"name": name, "arguments": {"text": said}}
        return {"json": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}}

    def user(*content):
        return [{"role": "user", "content": list(content)}]

    function = {"name": "f", "arguments": f'{{"a": "{escaped(AWS)}"}}'}
    called = [{"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]}]
    result = user({"type": "tool_result", "tool_use_id": "c", "content": said})
    output = [{"type": "function_call_output", "call_id": "c", "output": said}]
    answered = [{"parts": [{"functionResponse": {"name": "f", "response": {"out": said}}}]}]
    source = {"type": "base64", "media_type": "text/plain", "data": in_base64(said)}
    chat, hello = replies.request("openai")
    return [
        ("body.messages[0].tool_calls[0].function.arguments", *model("openai", messages=called)),
        ("body.messages[0].content[0].content", *model("anthropic", messages=result)),
        ("body.input[0].output", *model("responses", input=output)),
        ("body.contents[0].parts[0].functionResponse.response.out", *model("gemini", contents=answered)),
        ("body.instructions", *model("responses", "claude/m", instructions=said)),
        (
            "body.messages[0].content[0].source.data",
            *model("anthropic", "chat/m", messages=user({"type": "document", "source": source})),
        ),
        ("body.system", "/v1/messages/count_tokens", {"json": {**hello, "system": said}}),
        ("body.input[1]", "/v1/embeddings", {"json": {"model": "up/m", "input": ["a", said]}}),
        ("body.user", chat, {"content": gzip.compress(compact({**hello, "user": AWS})), "headers": GZIP}),
        ("body.model", *model("openai", f"up/{AWS}")),
        ("path", *model("gemini", f"up/{AWS}")),
        ("query", f"{chat}?a={percent(AWS)}", {"json": hello}),
        ("header.x-note", chat, {"json": hello, "headers": {"x-note": AWS}}),
        ("arguments.text", "/tools/note", {"json": {"text": said}}),
        ("header.tracestate", "/tools/note", {"headers": {"tracestate": f"a={AWS}"}}),
        ("header.x-gateway-context", "/tools/mine", {"headers": {"x-gateway-context": json.dumps({"user": AWS})}}),
        ("arguments.text", "/mcp", rpc("note")),
        ("body.params.arguments.text", "/mcp/docs", rpc("search")),
        ("path", f"{api.prefix}/a/{percent(AWS)}", {}),
        ("query", f"{api.prefix}/a?q=x%20{AWS}", {}),
        ("header.x-note", f"{api.prefix}/a", {"headers": {"x-note": AWS}}),
        ("body.a", f"{api.prefix}/a", {"content": gzip.compress(compact({"a": said})), "headers": GZIP}),
        ("body", f"{api.prefix}/a", {"data": {"a": said}}),
        ("body", f"{api.prefix}/a", {"files": {"a": said.encode()}}),
        ("body", f"{api.prefix}/a", {"content": b" " * 2**21 + said.encode()}),
    ]


def found(gateway, reply):
    return [(each["kind"], each["place"], each["action"]) for each in gateway.audited(reply)["findings"]]


@pytest.mark.parametrize("mode", ["block", "mask", "observe"])
def test_a_secret_is_caught_in_every_part_of_a_request_that_leaves(filtered, upstream, api, mode):
    gateway, ways = filtered({"secrets": mode}), ways_out(api)
    upstream.default = lambda request: Reply(
        replies.plain(replies.dialect_of(request.path)) | {"data": [{}], "input_tokens": 1}
    )
    for place, path, request in ways:
        reply = gateway.request("POST", path, **request)
        assert found(gateway, reply) == [("aws_access_key", place, mode)], reply.text
        assert AWS not in reply.text
        sent = upstream.requests + api.requests
        if mode == "block":
            assert "CONTENT_BLOCKED" in reply.text and f"aws_access_key in {place}" in reply.text
            assert not sent
        else:
            assert reply.status_code == 200, reply.text
            [request] = sent
            assert (AWS_MASK in repr(request)) == (mode == "mask"), place
            assert mode == "observe" or (AWS not in repr(request) and "content-encoding" not in request.headers)
        upstream.requests.clear(), api.requests.clear()
    assert gateway.metric("filter_findings_total", org="default", finding="aws_access_key", action=mode) == len(ways)
    assert AWS not in json.dumps(gateway.audit_lines())
    assert (gateway.credits()["spent"] == 0) == (mode == "block")


def test_a_clean_request_leaves_byte_for_byte_and_the_callers_key_is_no_finding(filtered, upstream, api):
    gateway = filtered({"secrets": "block", "patterns": EMPLOYEE})
    body = b'{"model": "m" ,\n "messages": [{"role": "user", "content": "\\u0041 100%25"}]}'
    gateway.reload(models={"m": ["up/m"]})
    reply = gateway.request(
        "POST", f"/v1/chat/completions?key={gateway.key}", headers={"x-api-key": gateway.key}, content=body
    )
    assert (reply.status_code, found(gateway, reply), upstream.requests[0].body) == (200, [], body)
    packed = gzip.compress(b"hello")
    assert gateway.request("PUT", f"{api.prefix}/a", headers=GZIP, content=packed).status_code == 200
    assert (api.requests[0].body, api.requests[0].headers["content-encoding"]) == (packed, "gzip")
    for secret, kind in ((gateway.key, "gateway_key"), (PROVIDER_KEY, "configured_secret")):
        assert found(gateway, gateway.call(user=secret)) == [(kind, "body.user", "block")]


def test_a_fetch_may_sign_in_but_not_with_another_services_credential(filtered, api):
    gateway = filtered({"secrets": "mask"})

    def fetch(credential):
        headers = {"x-gateway-key": gateway.key, "authorization": credential}
        return found(gateway, gateway.request("GET", f"{api.prefix}/user", headers=headers))

    for credential in (f"Bearer {GITHUB}", "Basic " + in_base64(f"me:{GITHUB}")):
        assert fetch(credential) == [("github_token", "header.authorization", "block")]
    assert fetch(f"Bearer {PROVIDER_KEY}") == [("configured_secret", "header.authorization", "block")]
    assert fetch("Bearer its-own") == []
    assert [request.headers["authorization"] for request in api.requests] == ["Bearer its-own"]


def test_an_argument_that_mcp_repeats_in_a_header_is_masked_there_too(filtered, api):
    def wrapped(text):
        return f"=?base64?{in_base64(text)}?="

    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "a", "arguments": {"b": AWS}}}
    headers = {"mcp-param-b": wrapped(f"é {AWS}")}
    filtered({"secrets": "mask"}).request("POST", "/mcp/docs", json=message, headers=headers)
    assert api.requests[0].headers["mcp-param-b"] == wrapped(f"é {AWS_MASK}")


def test_plain_http_through_the_proxy_is_filtered_and_check_warns_of_tunnels(serve, api):
    named = f"http://api.test:{api.port}"
    gateway = serve_proxy(serve, named, filters={"secrets": "mask"})
    with httpx.Client(proxy=proxy_url(gateway), trust_env=False, verify=False) as client:
        assert client.post(f"{named}/{AWS}", content=AWS).status_code == 200
    assert (api.requests[0].target, api.requests[0].body) == (f"/{AWS_MASK}", AWS_MASK.encode())
    assert "filters cannot see into tunnels" in gateway.command("check").stdout


def test_token_ids_cannot_be_scanned(filtered, upstream):
    gateway = filtered({"secrets": "mask"})
    for path, field, ids in (("/v1/embeddings", "input", [[1, 2]]), ("/v1/completions", "prompt", [1, 2])):
        reply = gateway.request("POST", path, json={"model": "up/m", field: ids})
        assert found(gateway, reply) == [("unscannable", "body", "block")]
        assert "send the text instead" in reply.text and not upstream.requests
        assert "Do not resend" not in reply.text


@pytest.mark.parametrize("mode", ["mask", "observe"])
def test_a_body_that_cannot_be_scanned_or_masked_is_refused_unless_observing(filtered, api, mode):
    gateway = filtered({"secrets": mode}, limits={"request_bytes": 10_000})
    for kind, body, headers in [
        ("unscannable", b"anything", {"content-encoding": "br"}),
        ("unscannable", gzip.compress(b"hello")[:-4], GZIP),
        ("unscannable", gzip.compress(b" " * 20_000), GZIP),
        ("unscannable", AWS.encode("utf-16"), {}),
        ("unscannable", b"PK\x03\x04", {}),
        ("unscannable", b"--a\r\n\r\nPK\x03\x04\r\n--a--", {"content-type": "multipart/form-data; boundary=a"}),
        ("aws_access_key", gzip.compress(AWS.encode()), {}),
        ("aws_access_key", b"\x89\0" + AWS.encode(), {}),
    ]:
        reply = gateway.request("POST", f"{api.prefix}/a", headers=headers, content=body)
        assert found(gateway, reply) == [(kind, "body", "block" if mode == "mask" else mode)]
        assert [request.body for request in api.requests[-1:]] == [body] * (mode == "observe")


def test_masking_is_the_same_each_turn_and_spares_media_and_signatures(filtered, upstream):
    gateway = filtered({"secrets": "mask", "patterns": {"number": "[0-9]{3}-?[0-9]"}})
    client = anthropic.Anthropic(base_url=gateway.url, api_key=gateway.key, max_retries=0)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": made_up.picture(30_000)}}
    thought = {"type": "thinking", "thinking": "Hm.", "signature": made_up.picture(301) + "1234"}

    def turns(text):
        return [
            {"role": "user", "content": [image, {"type": "text", "text": text}]},
            {"role": "assistant", "content": [thought]},
        ]

    for count in (1, 2):
        client.messages.create(model="up/m", max_tokens=10, messages=turns(f"{AWS}, 123-4") * count)
        assert upstream.requests[-1].json["messages"] == turns(f"{AWS_MASK}, REDACTED_NUMBER") * count
    thought["thinking"] = AWS
    with pytest.raises(anthropic.BadRequestError, match="the provider signed that text"):
        client.messages.create(model="up/m", max_tokens=10, messages=turns("Hi"))


def test_a_masked_path_is_authorised_as_it_is_sent_and_a_denied_one_is_audited_masked(filtered, api):
    policy = {"id": "p", "effect": "allow", "actions": "*", "resources": f"host:{api.authority}/staff/EMP-*"}
    gateway = filtered({"secrets": "mask", "patterns": EMPLOYEE}, roles={"default": [policy]})
    for path in ("staff/EMP-123456", "other/EMP-123456"):
        record = gateway.audited(gateway.request("GET", f"{api.prefix}/{path}"))
        assert record["error_code"] == "PERMISSION_DENIED" and "123456" not in json.dumps(record)
    assert not api.requests


def test_an_organisation_or_an_agent_can_only_be_stricter(filtered):
    gateway = filtered(
        {"patterns": {**EMPLOYEE, "trial": {"match": "TRY-[0-9]", "mode": "observe"}}},
        orgs={"default": {"filters": {"secrets": "mask", "patterns": {"employee_id": "other"}}}},
        agents={
            "mild": {"roles": "default", "filters": {"secrets": "observe"}},
            "strict": {"roles": "default", "filters": {"secrets": "block"}},
        },
    )
    keys = {name: gateway.new_key(agent=name) for name in ("mild", "strict")} | {"none": gateway.new_org("free")}

    def actions(text):
        return {
            name: [each[2] for each in found(gateway, gateway.call(key=key, user=text))] for name, key in keys.items()
        }

    assert actions(AWS) == {"mild": ["mask"], "strict": ["block"], "none": []}
    assert actions("EMP-123456") == {name: ["block"] for name in keys}
    assert actions("TRY-1") == {name: ["observe"] for name in keys}
    gateway.reload(filters={"secrets": "block"})
    assert actions(AWS) == {name: ["block"] for name in keys}
    assert "agents.mild.filters.secrets: observe has no effect" in gateway.command("check").stdout


def test_findings_are_bounded_and_can_be_listed(filtered):
    gateway = filtered({"secrets": "observe", "patterns": EMPLOYEE})
    gateway.call()
    many = gateway.call(metadata=[*[AWS] * 50, GITHUB]).headers["x-request-id"]
    one = gateway.call(user="EMP-123456 EMP-654321").headers["x-request-id"]
    listed = eventually(lambda: gateway.command_json("audit", "--finding", "any"))
    assert [(row["request_id"], len(row["findings"])) for row in listed] == [(one, 1), (many, 20)]
    assert {each["kind"] for each in listed[1]["findings"]} == {"aws_access_key", "github_token"}
    assert gateway.metric("filter_findings_total", finding="aws_access_key") == 50
    summary = "observe: employee_id in body.user (2 times)"
    assert summary in gateway.command("audit", "--finding", "employee_id").stdout
    assert "None of these calls has a finding of that kind" in gateway.command("audit", "--finding", "employee").stderr
    assert summary in gateway.command("audit", "--request", one).stdout
    page = gateway.http.get(f"{gateway.ops_url}/admin/audit?finding=employee_id", headers=gateway.auth(OPS_TOKEN))
    finding = {"kind": "employee_id", "place": "body.user", "action": "observe", "count": 2}
    assert [row["findings"] for row in page.json()["data"]] == [[finding]]
