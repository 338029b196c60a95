"""Filters read a request before it is translated, so they must decode every file that translation will."""

import json
import random

import pytest

from gateway.common.slices import at_once
from gateway.errors import AgentError
from gateway.filters.inline_data import documents_in
from gateway.translate import attachments
from tests.filters.made_up import AWS, in_base64
from tests.support.gateways import provider

SECRET = in_base64(f"the key is {AWS}".ljust(48))
PIECES = (
    ("", "data:", "DATA:", "dAta:", " data:"),
    ("", "text/plain", "text/plain" + "字" * 90, SECRET),
    ("", ";charset=utf-8", "; charset=utf-8", (";" + "字" * 200) * 2),
    ("", ";base64,", "; base64,", ";\tbase64 ,", ";BASE64,", ";ba\N{LATIN SMALL LETTER LONG S}e64,", "AA==;base64,"),
    ("", "\n", " " * 4000),
    ("", SECRET),
)
READERS = {
    "file_data": lambda value: attachments.file_data("file", value, "a.txt"),
    "data": lambda value: attachments.inline("file", "text/plain", value),
    "url": lambda value: attachments.linked("file", value, "text/plain"),
}


@pytest.mark.parametrize("field", READERS)
def test_a_file_that_translation_reads_as_text_is_decoded_for_the_scan(field):
    rng, carried = random.Random(1), 0
    for _ in range(5000):
        value = "".join(map(rng.choice, PIECES))
        try:
            text = attachments.as_text(READERS[field](value))
        except AgentError:
            continue
        if text and AWS in text.text:
            carried += 1
            body = json.dumps({field: value}, ensure_ascii=rng.random() < 0.5).encode()
            assert any(AWS.encode() in document.text for document in at_once(documents_in(body))), value
    assert carried


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
def test_a_secret_in_a_data_url_with_spaces_is_blocked(serve, upstream, dialect):
    gateway = serve(providers={"up": provider(upstream, dialects=[dialect])}, filters={"secrets": "block"})
    file = {"filename": "a.txt", "file_data": f"data:text/plain; charset=utf-8; base64,{SECRET}"}
    reply = gateway.call(messages=[{"role": "user", "content": [{"type": "file", "file": file}]}])
    assert (reply.json()["error_code"], upstream.requests) == ("CONTENT_BLOCKED", [])
