"""The official SDKs, unmodified, against a gateway process."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anthropic
import openai
import pytest
from google import genai

from gateway.errors import Code
from gateway.errors.catalogue import CATALOGUE
from tests.support import replies
from tests.support.clients import SDK_ERRORS, Sdk, document_of, gateway_process
from tests.support.gateways import base_config, eventually, merged, provider
from tests.support.replies import COST, DIALECTS
from tests.support.upstream import Reply, Upstream, answer_as_a_model, stream

PROVIDERS = 200
PROMPT = "Grüße aus 東京,\ndata: [DONE]"
CLASS_OF_STATUS = {
    400: "BadRequestError",
    401: "AuthenticationError",
    403: "PermissionDeniedError",
    404: "NotFoundError",
    409: "ConflictError",
    422: "UnprocessableEntityError",
    429: "RateLimitError",
}
OVERLOADED = {
    "openai": {"error": {"message": "The server is overloaded.", "code": "server_is_overloaded"}},
    "responses": {
        "type": "response.failed",
        "response": {"error": {"code": "server_is_overloaded", "message": "Busy"}},
    },
    "anthropic": {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    "gemini": {"error": {"code": 503, "message": "The model is overloaded.", "status": "UNAVAILABLE"}},
}
UPSTREAM_FAILURES = {
    Code.UPSTREAM_UNAVAILABLE: (Reply(status=None, end="reset"), 3),
    Code.UPSTREAM_OVERLOADED: (Reply(OVERLOADED["anthropic"], 529), 3),
    Code.TIMEOUT: (Reply("upstream request timeout", 504), 3),
    Code.UPSTREAM_RATE_LIMITED: (Reply({"error": {"message": "Slow down"}}, 429, {"retry-after": 90}), 1),
    Code.UPSTREAM_AUTH_FAILED: (Reply({"error": {"message": "invalid x-api-key"}}, 401), 1),
    Code.UPSTREAM_QUOTA_EXHAUSTED: (Reply({"error": {"message": "No.", "code": "insufficient_quota"}}, 429), 1),
    Code.CONTEXT_WINDOW_EXCEEDED: (Reply({"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}}, 400), 1),
}

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
plain_and_streamed = pytest.mark.parametrize("streamed", [False, True])


@pytest.fixture(scope="module")
def shared_upstream(upstream_loop):
    with closing(Upstream(upstream_loop)) as upstream:
        yield upstream


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.requests.clear()
    shared_upstream.default = answer_as_a_model
    return shared_upstream


@pytest.fixture(scope="module")
def gateway(shared_upstream, tmp_path_factory):
    providers = {f"p{number}": provider(shared_upstream) for number in range(PROVIDERS)}
    sandbox_only = {"id": "sandbox", "effect": "allow", "actions": ["call"], "resources": ["model:sandbox/*"]}
    settings = {
        "providers": {**providers, "bare": provider(shared_upstream, prices={})},
        "models": {"smart": ["up/m"]},
        "limits": {"request_bytes": 10_000},
        "retries": {"backoff": 0.001},
        "billing": {"unpriced": "refuse"},
        "roles": {"narrow": [sandbox_only]},
        "agents": {
            "slow": {"roles": ["default"], "limits": {"key": {"per_minute": 0.1, "burst": 1}}},
            "single": {"roles": ["default"], "limits": {"key": {"concurrent": 1}}},
        },
    }
    with gateway_process(tmp_path_factory.mktemp("gateway"), merged(base_config(shared_upstream), settings)) as started:
        yield started


@pytest.fixture(scope="module")
def numbers():
    return itertools.count()


@pytest.fixture
def model(numbers):
    """On a provider of its own, so that no breaker or cool-down outlives a test."""
    return f"p{next(numbers)}/m"


@pytest.fixture(scope="module")
def sdks(gateway):
    return {dialect: Sdk(dialect, gateway.url, gateway.key) for dialect in DIALECTS}


@pytest.fixture
def sdk(sdks, dialect):
    return sdks[dialect]


def expected_class(dialect, status):
    if dialect == "gemini":
        return genai.errors.ServerError if status >= 500 else genai.errors.ClientError
    library, names = openai, CLASS_OF_STATUS
    if dialect == "anthropic":
        library, names = anthropic, {**names, 402: "PaymentRequiredError", 413: "RequestTooLargeError"}
    return getattr(library, names.get(status, "InternalServerError" if status >= 500 else "APIStatusError"))


def assert_tells(exception, code):
    document = document_of(exception)
    assert (document["error_code"], document["category"]) == (code, CATALOGUE[code].category)
    assert document["recovery_hint"]
    return document


def assert_raises(sdk, code, *arguments, **more):
    with pytest.raises(expected_class(sdk.dialect, CATALOGUE[code].status)) as raised:
        sdk.ask(*arguments, **more)
    assert_tells(raised.value, code)
    return raised.value


def without_retries(sdk):
    if sdk.dialect != "gemini":
        sdk.client = sdk.client.with_options(max_retries=0)
    return sdk


@each_dialect
@plain_and_streamed
def test_a_providers_answer_arrives_and_is_charged(gateway, upstream, sdk, streamed):
    spent = gateway.credits()["spent"]
    assert sdk.ask("smart", streamed) == "Hello there"
    assert gateway.credits()["spent"] == spent + COST
    assert gateway.key not in repr(upstream.requests)


@each_dialect
@plain_and_streamed
def test_the_sandbox_repeats_the_prompt(sdk, streamed):
    assert sdk.ask("sandbox/echo", streamed, PROMPT) == PROMPT


def test_stream_helpers_assemble_the_sandboxs_answer(sdks):
    client, messages = sdks["openai"].client, [{"role": "user", "content": PROMPT}]
    with client.chat.completions.stream(model="sandbox/echo", messages=messages) as events:
        assert events.get_final_completion().choices[0].message.content == PROMPT
    with client.responses.stream(model="sandbox/echo", input=PROMPT) as events:
        assert events.get_final_response().output_text == PROMPT
    with sdks["anthropic"].client.messages.stream(model="sandbox/echo", messages=messages, max_tokens=99) as events:
        assert events.get_final_text() == PROMPT
    chat = sdks["gemini"].client.chats.create(model="sandbox/echo")
    assert "".join(chunk.text or "" for chunk in chat.send_message_stream(PROMPT)) == PROMPT
    assert chat.send_message("Again").text == "Again"


def test_embeddings_come_one_for_each_input(sdks):
    texts = ["a", "b", "a"]
    from_openai = sdks["openai"].client.embeddings.create(model="sandbox/echo", input=texts).data
    from_google = sdks["gemini"].client.models.embed_content(model="sandbox/echo", contents=texts).embeddings
    first, second, third = (item.embedding for item in from_openai)
    assert first == third != second
    assert [item.values for item in from_google] == [first, second, third]


def test_tokens_can_be_counted(sdks):
    messages = [{"role": "user", "content": PROMPT}]
    assert sdks["anthropic"].client.messages.count_tokens(model="sandbox/echo", messages=messages).input_tokens > 0
    assert sdks["gemini"].client.models.count_tokens(model="sandbox/echo", contents=PROMPT).total_tokens > 0


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
def test_models_can_be_listed_and_looked_up(sdk):
    assert {"smart", "sandbox/echo"} <= {model.id for model in sdk.client.models.list()}
    assert sdk.client.models.retrieve("sandbox/echo").id == "sandbox/echo"


def test_googles_sdk_can_call_a_model_by_its_listed_name(sdks):
    sdk = sdks["gemini"]
    assert "models/sandbox/echo" in [model.name for model in sdk.client.models.list()]
    assert sdk.ask("models/sandbox/echo") == "Hi"


@pytest.mark.parametrize("dialect", ["openai", "responses"])
@plain_and_streamed
@pytest.mark.parametrize("name", ["smart", "up/m"])
def test_azures_client_is_served(gateway, upstream, dialect, streamed, name):
    sdk = Sdk(dialect, gateway.url, gateway.key)
    sdk.client = openai.AzureOpenAI(azure_endpoint=gateway.url, api_key=gateway.key, api_version="2024-10-21")
    assert sdk.ask(name, streamed) == "Hello there"
    assert upstream.requests[0].json["model"] == "m"


@each_dialect
def test_every_rehearsed_error_raises_the_right_exception(gateway, dialect):
    sdk = without_retries(Sdk(dialect, gateway.url, gateway.key))
    for code, streamed in itertools.product(Code, (False, True)):
        if not (streamed and code is Code.STREAM_INTERRUPTED):
            exception = assert_raises(sdk, code, f"sandbox/{code}", streamed)
            assert document_of(exception)["recovery_hint"] in exception.message.replace("\\'", "'")


@each_dialect
def test_a_rehearsed_cut_raises_after_some_text(sdk):
    pieces = sdk.pieces("sandbox/STREAM_INTERRUPTED")
    assert next(pieces) == "Hi"
    with pytest.raises(SDK_ERRORS) as raised:
        list(pieces)
    assert_tells(raised.value, Code.STREAM_INTERRUPTED)


@each_dialect
@pytest.mark.parametrize(
    ("code", "make_key", "name", "prompt"),
    [
        (Code.UNAUTHORIZED, lambda gateway, org: "gw_wrong", "up/m", "Hi"),
        (Code.PERMISSION_DENIED, lambda gateway, org: gateway.new_key(roles=["narrow"]), "up/m", "Hi"),
        (Code.INSUFFICIENT_CREDITS, lambda gateway, org: gateway.new_org(org, credit=None), "up/m", "Hi"),
        (Code.BUDGET_EXCEEDED, lambda gateway, org: gateway.new_key(budget_usd="0.000001"), "up/m", "Hi"),
        (Code.MODEL_NOT_PRICED, lambda gateway, org: gateway.key, "bare/homemade", "Hi"),
        (Code.MODEL_NOT_FOUND, lambda gateway, org: gateway.key, "unclaimed", "Hi"),
        (Code.INVALID_REQUEST, lambda gateway, org: gateway.key, "m" * 300, "Hi"),
        (Code.REQUEST_TOO_LARGE, lambda gateway, org: gateway.key, "up/m", "Hi" * 10_000),
    ],
    ids=lambda value: value if isinstance(value, Code) else "",
)
def test_a_refusal_raises_at_once_and_sends_nothing(gateway, upstream, dialect, code, make_key, name, prompt):
    sdk = Sdk(dialect, gateway.url, make_key(gateway, f"poor-{dialect}"))
    before = gateway.metric("requests_total", code=code)
    assert_raises(sdk, code, name, prompt=prompt)
    assert gateway.metric("requests_total", code=code) == before + 1
    assert upstream.requests == []


@each_dialect
def test_a_long_rate_limit_raises_with_its_wait_instead_of_sleeping(gateway, upstream, dialect):
    sdk = Sdk(dialect, gateway.url, gateway.new_key(agent="slow"))
    sdk.ask("up/m")
    assert 500 < document_of(assert_raises(sdk, Code.RATE_LIMITED, "up/m"))["retry_after"] <= 600


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
def test_a_short_rate_limit_is_waited_out_by_the_sdk(gateway, upstream, dialect):
    sdk, release = Sdk(dialect, gateway.url, gateway.new_key(agent="single")), threading.Event()
    upstream.script(Reply(replies.plain(dialect), after=release))
    refusals = gateway.metric("requests_total", code="RATE_LIMITED")
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(sdk.ask, "up/m") for _ in range(2)]
        eventually(lambda: gateway.metric("requests_total", code="RATE_LIMITED") > refusals)
        release.set()
        assert [call.result() for call in calls] == ["Hello there"] * 2


@each_dialect
def test_a_wrong_base_url_is_explained(gateway, dialect):
    exception = assert_raises(Sdk(dialect, f"{gateway.url}/v2", gateway.key), Code.NOT_FOUND, "sandbox/echo")
    assert "base URL" in exception.message


@each_dialect
@plain_and_streamed
@pytest.mark.parametrize("code", UPSTREAM_FAILURES)
def test_an_sdk_adds_no_retries_to_the_gateways(gateway, upstream, sdk, model, streamed, code):
    upstream.default, attempts = UPSTREAM_FAILURES[code]
    exception = assert_raises(sdk, code, model, streamed)
    assert len(upstream.requests) == document_of(exception)["metadata"]["attempts"] == attempts


@each_dialect
@pytest.mark.parametrize("end", ["clean", "cut", "mid-event", "error"])
def test_a_stream_that_breaks_after_some_text_raises_and_is_not_repeated(upstream, sdk, dialect, model, end):
    events = replies.events(dialect)
    last = {"mid-event": [events[2][:-9]], "error": [replies.event(OVERLOADED[dialect])]}.get(end, [])
    upstream.default = stream([*events[:2], *last], "cut" if end == "cut" else "clean")
    text = []
    with pytest.raises(SDK_ERRORS) as raised:
        text.extend(sdk.pieces(model))
    assert_tells(raised.value, Code.UPSTREAM_OVERLOADED if end == "error" else Code.STREAM_INTERRUPTED)
    assert ("".join(text), len(upstream.requests)) == ("Hello", 1)


@each_dialect
def test_a_stream_that_keeps_failing_before_any_text_raises(upstream, sdk, dialect, model):
    upstream.default = stream([replies.events(dialect)[0], replies.event(OVERLOADED[dialect])])
    with pytest.raises(SDK_ERRORS) as raised:
        sdk.ask(model, streamed=True)
    assert_tells(raised.value, Code.UPSTREAM_OVERLOADED)
    assert len(upstream.requests) == 3
