"""A config reads the same however it was saved, or gets its line and the fix."""

import re

import pytest

from gateway.config.load import load
from gateway.config.problems import ConfigError
from gateway.config.warnings import config_warnings
from gateway.rules.rulebook import Rulebook
from tests.support.gateways import run_command
from tests.support.paths import ROOT


@pytest.fixture
def read(tmp_path):
    def read(text, **environment):
        path = tmp_path / "gateway.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path, environment)

    return read


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda path: path.name)
def test_each_example_loads_with_and_without_its_secrets(path):
    variables = {name: f"secret-{name}" for name in re.findall(r"\$\{(\w+)\}", path.read_text())}
    assert "sandbox" in Rulebook(load(path, variables)).models.providers
    assert run_command("check", "--no-secrets", "--config", path).returncode == 0


@pytest.mark.parametrize(
    ("text", "line", "fix"),
    [
        ("listen: 1\nlimts: {}", 2, "did you mean limits?"),
        ("ops.listen: 127.0.0.1:9191", 1, "write listen under ops"),
        ("limits: {request_bytes: 32 MiB}", 1, "a whole number with no unit"),
        ("timeouts: {total: 15m}", 1, "in seconds, if it is a duration"),
        ("limits:\n  key:\n    Burst: 1", 3, "did you mean burst?"),
        ("providers:\n  a:\n    pace: {per_min: 1, per_minute: 1}", 3, "did you mean per_minute?"),
        ("roles:\n  r:\n    - {id: a, effect: deny, actions: read, resources: x, efect: 1}", 3, "did you mean effect?"),
        ("audit: a\n\naudit: b", 3, 'duplicate key "audit"; remove one'),
        ("ops:\n  token: ${UNSET}", 2, "UNSET is not set or is empty; set it"),
        ("ops:\n  token: ${file:missing.txt}", 2, "check that it exists"),
        ("providers:\n  openai: {api_keys: [${KEY}]}", 2, "put quotes around"),
        ("providers:\n  openai:", 2, 'api_keys: ["${OPENAI_API_KEY}"]'),
        ("providers:\n  opnai: {api_keys: k}", 2, "did you mean openai?"),
        ("providers:\n  a: {preset: azure}", 2, "add its base_url"),
        ("providers:\n  a: {base_url: example.com}", 2, "starts with https://"),
        ("providers:\n  a: {base_url: 'https://a.test/v1/chat/completions'}", 2, "end the URL at the API's version"),
        ("models:\n  smart:\n    - sandbox/echo\n    - sandbx/echo", 4, "did you mean sandbox?"),
        ("agents:\n  a: {roles: [defalt]}", 2, "did you mean default?"),
        ("agents:\n  a: {tools: [missing]}", 2, "no tool missing"),
        ("orgs:\n  a: {provider_keys: {nobody: k}}", 2, "no such provider"),
        ("limits:\n  key: {per_minute: many}", 2, "as a number"),
        ("limits:\n  key: {burst: 0}", 2, "greater than or equal to 1"),
        ("timeouts: {idle: .nan}", 1, "finite"),
        ("billing: {mode: free}", 1, "'prepaid' or 'track'"),
        ("listen: localhost", 1, "host:port"),
        ("store: mysql://db", 1, "sqlite:///gateway.db"),
        ("egress:\n  allow:\n    - *.example.com", 3, 'such as "*.example.com"'),
        ("egress:\n  allow: [a.test, *.example.com]", 2, 'such as "*.example.com"'),
        ("egress:\n  allow:\n    - a.test\n    - api.stripe.com/v1", 4, "write api.stripe.com"),
        ("egress:\n  allow: ['*']", 2, 'write "*.example.com"'),
        ("egress:\n  allow: [.example.com]", 2, 'write "*.example.com"'),
        ("egress:\n  allow:", 2, "[] for none"),
        ("egress:\n  private_networks: [office]", 2, "10.0.0.0/8"),
        ("egress:\n  hosts:\n    a.test: {}\n    A.test: {}", 4, "listed twice"),
        (
            "providers: {openai: {api_keys: k}}\negress:\n  hosts:\n    '*.openai.com': {headers: {a: b}}",
            4,
            "bypass metering",
        ),
        ("limits:\n\tkey: {}", 2, "spaces, not tabs"),
        ("store: postgresql://me:pa[ss@db/x", 1, "percent-encode its password"),
        ("network: {proxy: 'http://CORP\\me:pw@proxy:3128'}", 1, "percent-encode its password and user name"),
        ("network: {proxy: 'http://proxy:abc'}", 1, "name[:port]"),
        ("roles:\n  r: [{id: a, effect: deny, actions: call, resources: 'model:gpt-5'}]", 2, "model:PROVIDER/MODEL"),
        ("roles:\n  r: [{id: a, effect: deny, actions: read, resources: 'host:https://a.test/*'}]", 2, "no scheme"),
        ("- a list", 1, "as a mapping"),
    ],
)
def test_a_mistake_gets_its_line_and_the_fix(read, text, line, fix):
    with pytest.raises(ConfigError, match=f"line {line}: .*{re.escape(fix)}"):
        read(text)


@pytest.mark.parametrize(
    "content",
    [
        "listen: 1".encode("utf-16"),
        b"\x00\x01",
        b"a: &a [*a]",
        b"[" * 700,
        b"1: 2",
        b"a: !!bool x",
        b"${X}",
        b"? [a]\n: b",
    ],
)
@pytest.mark.parametrize("command", ["check", "serve"])
def test_a_file_that_is_no_config_gets_a_message(tmp_path, content, command):
    (tmp_path / "bad.yaml").write_bytes(content)
    result = run_command(command, "--config", tmp_path / "bad.yaml")
    assert (result.returncode, result.stderr.startswith("error: ")) == (1, True)


@pytest.mark.parametrize(
    "text",
    [
        "ops: {token: hunter2-secret}\nops: {token: hunter2-secret}",
        "ops: {token: [hunter2-secret]}",
        'ops: {token: "hunter2-secret}',
        "store: mysql://me:hunter2-secret@db",
        "providers: {a: {base_url: 'https://me:hunter2-secret@a.test'}}",
    ],
)
def test_no_message_repeats_a_value(read, text):
    with pytest.raises(ConfigError) as caught:
        read(text)
    assert "hunter2" not in str(caught.value)


def test_a_file_as_people_save_it_reads_like_a_clean_one(read):
    clean = "billing: {mode: track}\negress:\n  allow: [api.stripe.com]\nproviders:\n  a: {preset: ollama}\n"
    messy = (
        "\ufeff"
        + clean.replace("track", "' Track '").replace("ollama", "Ollama").replace("\n", "  \r\n")
        + "limits:\r\n"
    )
    assert read(messy).config == read(clean).config


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("API.Stripe.com", "api.stripe.com"),
        ("https://api.stripe.com/", "api.stripe.com"),
        (" api.stripe.com. ", "api.stripe.com"),
        ("HTTP://127.0.0.1:9000/", "http://127.0.0.1:9000"),
        ("https://*.Example.com/*", "*.example.com"),
        ("b\u00fccher.example", "xn--bcher-kva.example"),
    ],
)
def test_an_allowlist_entry_as_people_type_it_works(read, typed, meant):
    assert read(f"egress: {{allow: ['{typed}']}}").config.egress.allow == [meant]


def test_variables_and_files_fill_strings(read, tmp_path):
    (tmp_path / "token.txt").write_bytes(b"\xef\xbb\xbffrom-a-file\r\n")
    text = "ops: {token: '${file:token.txt}'}\nlisten: 127.0.0.1:${PORT}\naudit: $${PORT}\nretries: {max: '${PORT}'}"
    loaded = read(text, PORT="7")
    config = loaded.config
    assert (config.ops.token.get_secret_value(), config.listen, config.audit) == (
        "from-a-file",
        "127.0.0.1:7",
        "${PORT}",
    )
    assert (config.retries.max, loaded.secrets) == (7, {"from-a-file"})
    assert "from-a-file" not in repr(loaded)


def test_secrets_inside_urls_and_headers_are_known(read):
    text = """
    store: postgresql://me:db-pass%21word@db/gateway
    tools:
      hook: {url: "https://hooks.example.com/${HOOK}?api_key=in-the-query&page=1"}
    egress:
      hosts:
        a.test: {headers: {authorization: "Basic bWU6YmFzaWMtcGFzcw==", stripe-version: "2026-01-01"}}
    """
    secrets = read(text, HOOK="T0/B0/xyz").secrets
    assert {"db-pass!word", "T0/B0/xyz", "in-the-query", "basic-pass", "bWU6YmFzaWMtcGFzcw=="} <= secrets
    assert not {"2026-01-01", "1"} & secrets


def test_with_no_file_the_usual_variables_choose_the_providers():
    unusable = {"OPENAI_API_KEY": "", "ANTHROPIC_API_KEY": "gw_" + "a" * 40}
    config = load(None, {"GROQ_API_KEY": "k", "GOOGLE_API_KEY": "k", **unusable}).config
    assert list(config.providers) == ["gemini", "groq", "sandbox"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("billing: {markup: 1}", []),
        ("billing: {markup: 10}", ["billing.markup: this adds 1,000% to each price"]),
        ("providers: {a: {preset: openai, api_keys: k, models: {m: {priced_as: gpt-5}}}}", []),
        (
            "providers: {a: {base_url: 'https://a.test', models: {m: {priced_as: gpt-5}}}}",
            ["providers.a: priced_as has no effect, since this provider has no public prices"],
        ),
    ],
)
def test_a_charge_that_was_probably_not_meant_is_warned_of(read, text, said):
    assert [warning.partition(";")[0] for warning in config_warnings(read(text).config)] == said
