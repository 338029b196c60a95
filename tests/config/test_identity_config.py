"""`identity`, `ops.tokens` and `ops.oidc` in the config."""

import json
import re

import pytest

from gateway.config.load import load
from gateway.config.problems import ConfigError
from gateway.config.warnings import config_warnings
from gateway.credentials import readiness
from tests.support.paths import ROOT

ENTRY = {"issuer": "https://ci.example.com", "audience": "gateway", "claims": {"owner": "42"}, "org": "acme"}
OIDC = {"issuer": "https://login.example.com", "client_id": "gateway", "admins": {"groups": "platform"}}


def loaded(tmp_path, config, **options):
    (tmp_path / "gateway.yaml").write_text(config if isinstance(config, str) else json.dumps(config))
    return load(tmp_path / "gateway.yaml", {}, **options)


def entry(**changes):
    return {"identity": [{name: value for name, value in (ENTRY | changes).items() if value is not None}]}


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        *((entry(**{name: None}), f"{name}: this key is required") for name in ENTRY),
        (entry(audience=" "), "audience"),
        (entry(claims={}), "at least one claim"),
        (entry(claims={"a": {}}), "at least one claim"),
        (entry(claims={"a": []}), "give a a value"),
        (entry(claims={"sub": "*"}), "every token"),
        (entry(claims={"aud": "gateway"}), "every token"),
        (entry(issuer="http://ci.example.com"), "only loopback"),
        (entry(issuer="https://ci.example.com/.well-known/openid-configuration"), "iss claim"),
        (entry(jwks_url="http://ci.example.com/keys"), "only loopback"),
        (entry(jwks_token="secret"), "sent only to jwks_url"),
        (entry(per="day"), "needs a budget"),
        (entry(agent="ci"), "no agent ci"),
        (entry(roles="defualt"), "did you mean default"),
        (entry(audiance="x"), "did you mean audience"),
        ({"identity": [ENTRY, ENTRY | {"budget": 1}]}, "the same issuer"),
        ({"identity": [ENTRY, ENTRY | {"name": "b", "jwks_url": "https://keys.example.com"}]}, "another jwks_url"),
        ({"ops": {"tokens": {"a": {"token": "t"}}}}, "role: this key is required"),
        ({"ops": {"token": "t", "tokens": {"a": {"token": "t", "role": "viewer"}}}}, "ops.token is the same token"),
        ({"ops": {"oidc": OIDC | {"admins": []}}}, "no one could sign in"),
        ({"ops": {"oidc": OIDC | {"viewers": {}}}}, "at least one claim"),
        ({"ops": {"oidc": OIDC | {"scope": "x"}}}, "did you mean scopes"),
    ],
)
def test_a_mistake_is_named(tmp_path, config, problem):
    with pytest.raises(ConfigError, match=problem):
        loaded(tmp_path, config)


def test_the_key_id_of_an_entry_never_changes(tmp_path):
    assert loaded(tmp_path, entry()).config.identity[0].key_id == "jwt_nmnjcijkojjmfa"


def test_the_new_secrets_are_masked(tmp_path):
    ops = {"tokens": {"a": {"token": "one", "role": "viewer"}}, "oidc": OIDC | {"client_secret": "two"}}
    config = {"ops": ops, **entry(jwks_url="https://keys.example.com", jwks_token="three")}
    assert loaded(tmp_path, config).secrets == {"one", "two", "three"}


def test_a_short_token_is_warned_of_by_its_place_and_one_that_cannot_be_read_is_not(tmp_path):
    def warned(token, named, **how):
        ops = {"token": token, "tokens": {"a": {"token": named, "role": "viewer"}}}
        warnings = config_warnings(loaded(tmp_path, {"ops": ops}, **how).config)
        assert not any(token in warning or named in warning for warning in warnings)
        return [warning.partition(":")[0] for warning in warnings]

    assert warned("x" * 15, "y" * 16) == ["ops.token"]
    assert warned("x" * 16, "y" * 15) == ["ops.tokens.a.token"]
    assert warned("${NOT_SET_1}", "${NOT_SET_2}", need_secrets=False) == []


def test_the_examples_in_the_manual_load_for_a_command_that_lacks_their_secrets(tmp_path):
    examples = re.findall(r"```yaml\n((?:identity|ops):.*?)```", (ROOT / "docs/identity.md").read_text(), re.DOTALL)
    assert len(examples) == 5
    for example in examples:
        config = loaded(tmp_path, example, need_secrets=False).config
        assert config.identity or config.ops.tokens or config.ops.oidc


def test_a_missing_extra_is_named(serve, monkeypatch):
    monkeypatch.setattr(readiness, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"(?s)identity: the extra gateway\[identity\].*ops.oidc: the extra"):
        serve(**entry(), ops={"oidc": OIDC})
