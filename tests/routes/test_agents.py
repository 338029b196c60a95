"""The table of routes."""

import re

from gateway.pipeline.call import Call
from gateway.pipeline.handler import CallHandler, Reply, json_reply
from gateway.routes import agents
from tests.support.paths import ROOT


def test_the_contributors_guide_adds_a_kind_of_call_that_gets_the_whole_pipeline(serve, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL)
    handler, route = (block for block in blocks if "Whoami" in block)
    names = {**vars(agents), "Call": Call, "CallHandler": CallHandler, "Reply": Reply, "json_reply": json_reply}
    exec(f"from __future__ import annotations\n{handler}", names)
    monkeypatch.setattr(agents, "ROUTES", agents.ROUTES + eval(route, names))
    gateway = serve(limits={"key": {"per_minute": 1, "burst": 1}})
    answers = [gateway.request("GET", "/v1/whoami", key) for key in (gateway.key, gateway.key, "gw_wrong")]
    assert [answer.status_code for answer in answers] == [200, 429, 401]
    assert (answers[0].json(), gateway.audited(answers[0])["org"]) == ({"org": "default"}, "default")
