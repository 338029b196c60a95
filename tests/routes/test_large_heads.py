"""What the gateway reads of a URL or of headers has limits."""

import pytest

from gateway.common.slices import at_once
from gateway.upstream import links

pytest_plugins = ["tests.support.shop"]


def test_a_head_past_a_limit_is_refused_with_its_cause(serve_shop, shop):
    gateway, context = serve_shop(), {"x-gateway-context": '{"a":"%s"}' % ("a" * 20_000)}
    for method, path, headers, status, said in [
        ("GET", "/tools", {f"x-{number}": "" for number in range(300)}, 431, "more than 256 headers"),
        ("GET", "/tools?" + "a&" * 200, {}, 414, "over 200 parameters"),
        ("POST", "/v1/chat/completions?" + "a" * 9000, {}, 414, "over 8,192 bytes"),
        ("GET", f"/fetch/{shop.authority}/" + "a/" * 300, {}, 400, "over 256 segments"),
        ("GET", f"/fetch/{shop.authority}/?" + "%20" * 9000, {}, 413, "URL would be too long"),
        ("POST", "/tools/get_order", context, 400, "over 16,384 bytes"),
    ]:
        response = gateway.request(method, path, headers=headers, json={"model": "up/m"})
        assert (response.status_code, said in response.json()["message"]) == (status, True), said
    assert gateway.request("GET", f"/fetch/{shop.authority}/?" + "a=1&" * 10_000).status_code == 200


@pytest.mark.parametrize(("count", "is_kept"), [(100, True), (20_000, False)])
def test_a_header_with_too_many_links_is_left_out(count, is_kept):
    given = [(b"link", b"<a>," * count), (b"other", b"<a>")]
    rewritten = [(b"link", b"<http://gw/fetch/a.test/a>," * count)] * is_kept
    assert at_once(links.rewritten(given, "https://a.test/", "http://gw")) == [*rewritten, given[1]]
