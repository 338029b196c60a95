"""Replies and requests in shapes that only some servers and clients write."""

import json
from functools import partial

import pytest

from tests.support import replies
from tests.support.upstream import Reply, stream
from tests.translate.support import PNG, SCHEMA, TOOLS, Crossing, assistant, chat_stream, text, tool_use, user

ANY_BYTES, LINK, PDF_LINK = "application/octet-stream", "https://example.com/?id=1", "https://example.com/intro.pdf"
SEARCH = {"type": "web_search"}
PLACE = {"type": "approximate", "city": "Oslo"}


@pytest.fixture
def cross(translator, vendor):
    return partial(Crossing, translator, vendor)


def answer_to_claude(cross, target, reply):
    crossing = cross("anthropic", target)
    crossing.upstream.script(Reply(reply))
    return crossing.call().json()


def chat_reply(**choice):
    return replies.plain("openai") | {"choices": [{"index": 0, "finish_reason": "stop", **choice}]}


def streamed_text(events):
    return "".join(event.get("delta", {}).get("text", "") for event in events)


def refusal(translator, caller, target, **fields):
    response = translator.call(caller, f"only-{target}/m", **fields)
    assert response.status_code == 400
    return response.json()["message"]


@pytest.mark.parametrize("parsed", [{"city": "Oslo"}, [{"type": "town"}], [1, 2], 0, False], ids=str)
def test_an_answer_that_the_server_parsed_is_text_again(cross, parsed):
    (block,) = answer_to_claude(cross, "openai", chat_reply(message={"content": parsed}))["content"]
    assert block["text"] == json.dumps(parsed, separators=(",", ":"))


def test_digits_streamed_as_numbers_are_kept(cross):
    reply = chat_stream(*({"content": piece} for piece in (1, 0, " kr", None)))
    assert streamed_text(cross("anthropic", "openai").events(reply)) == "10 kr"


def test_a_plain_reply_is_read_from_its_message_though_it_has_a_delta(cross):
    reply = chat_reply(message={"content": "Sunny"}, delta={"role": "assistant", "content": ""})
    assert answer_to_claude(cross, "openai", reply)["content"] == [text("Sunny")]


def test_a_last_chunk_that_repeats_the_message_adds_nothing(cross):
    chunks = [chat_reply(delta={"content": "Sunny"}, finish_reason=None), chat_reply(delta={}, message=user("Sunny"))]
    reply = stream([*map(replies.event, chunks), b"data: [DONE]\n\n"])
    assert streamed_text(cross("anthropic", "openai").events(reply)) == "Sunny"


@pytest.mark.parametrize(("kind", "field"), [("thinking", "thinking"), ("reasoning", "summary")])
def test_reasoning_in_a_list_of_content_is_kept_apart(cross, kind, field):
    reply = chat_reply(message={"content": [{"type": kind, field: [text("Hmm")]}, text("Sunny")]})
    thought, said = answer_to_claude(cross, "openai", reply)["content"]
    assert (thought["thinking"], said) == ("Hmm", text("Sunny"))


@pytest.mark.parametrize(("given", "expected"), [("CONTINUATION", "max_tokens"), ("ESCALATION", "refusal")])
def test_an_answer_that_gemini_cut_short_does_not_look_finished(cross, given, expected):
    reply = replies.plain("gemini")
    reply["candidates"][0]["finishReason"] = given
    assert answer_to_claude(cross, "gemini", reply)["stop_reason"] == expected


def test_a_message_that_timed_out_does_not_look_finished(cross):
    crossing = cross("openai", "anthropic")
    crossing.upstream.script(Reply(replies.plain("anthropic") | {"stop_reason": "server_timeout"}))
    assert crossing.call().json()["choices"][0]["finish_reason"] == "length"


def test_a_call_inside_message_start_is_kept(cross):
    message = replies.plain("anthropic") | {"content": [tool_use()], "stop_reason": "tool_use"}
    events = [{"type": "message_start", "message": message}, {"type": "message_delta"}, {"type": "message_stop"}]
    (*_, last) = cross("responses", "anthropic").events(stream([*map(replies.event, events)]))
    assert [item["arguments"] for item in last["response"]["output"]] == ['{"city":"Oslo"}']


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("thread", {"type": "continue", "previous_message_id": "msg_1"}),
        ("resumption", {"type": "enabled", "token": "abc"}),
        ("compaction", {"type": "summarize"}),
    ],
)
def test_what_anthropic_keeps_of_a_conversation_is_not_silently_lost(translator, field, value):
    assert refusal(translator, "anthropic", "openai", **{field: value}).startswith(field)


@pytest.mark.parametrize("host", ["a@generativelanguage.googleapis.com", "generativelanguag%65.googleapis.com"])
def test_googles_file_store_is_refused_however_it_is_spelled(translator, host):
    image = {"type": "image_url", "image_url": f"https://{host}/v1beta/files/a"}
    assert refusal(translator, "openai", "gemini", messages=[user(image)]).startswith("messages[0].content[0]")


def test_blocks_that_say_nothing_are_left_out(cross):
    marks = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}, {"type": "compaction", "content": None}
    sent = cross("anthropic", "openai").sent(messages=[user("Hi"), assistant(*marks, text("Yes?")), user("Go")])
    assert sent["messages"] == [user("Hi"), assistant("Yes?"), user("Go")]


def test_an_image_that_the_model_made_follows_as_the_users(cross):
    made = {"role": "model", "parts": [{"inlineData": {"mimeType": "image/png", "data": PNG}}]}
    asked = {"parts": [{"text": "Draw"}]}
    _, _, last = cross("gemini", "anthropic").sent(contents=[asked, made, asked])["messages"]
    assert (last["role"], [block["type"] for block in last["content"]]) == ("user", ["image", "text"])


@pytest.mark.parametrize(
    ("kind", "path", "media_type"),
    [
        ("document_url", "a", "application/pdf"),
        ("document_url", "a.md", "text/markdown"),
        ("audio_url", "a.wav", "audio/wav"),
        ("audio_url", "a.FLAC?v=1.mp3", "audio/flac"),
        ("audio_url", "a.ogg#t=1.5", "audio/ogg"),
        ("audio_url", "a.aiff", "audio/aiff"),
        ("video_url", "a.avi", "video/avi"),
        ("video_url", "a.php", "video/mp4"),
    ],
)
def test_other_servers_parts_with_a_url_are_carried(cross, kind, path, media_type):
    url = f"https://example.com/{path}"
    (content,) = cross("openai", "gemini").sent(messages=[user({"type": kind, kind: url})])["contents"]
    assert content["parts"] == [{"fileData": {"mimeType": media_type, "fileUri": url}}]


@pytest.mark.parametrize(
    ("name", "data", "part"),
    [
        ("a.ts", "aGVsbG8=", {"text": "a.ts\n\nhello"}),
        ("pdf", "data:;base64,aGVsbG8=", {"text": "pdf\n\nhello"}),
        ("a", "data:application/javascript; charset=utf-8;base64,aGVsbG8=", {"text": "a\n\nhello"}),
        ("empty.txt", "data:text/plain;base64,", {"text": "empty.txt\n\n"}),
        ("Node.js", "JVBERi0x", {"inlineData": {"mimeType": "application/pdf", "data": "JVBERi0x"}}),
        ("a.png", f"data:{ANY_BYTES};base64,{PNG}", {"inlineData": {"mimeType": "image/png", "data": PNG}}),
        ("a.CSV", "data:application/vnd.ms-excel;base64,aGVsbG8=", {"text": "a.CSV\n\nhello"}),
        ("invoice", "77u/JVBERi0x", {"inlineData": {"mimeType": "application/pdf", "data": "77u/JVBERi0x"}}),
        ("Node.js", PDF_LINK, {"fileData": {"mimeType": "application/pdf", "fileUri": PDF_LINK}}),
        ("a.csv", LINK, {"fileData": {"mimeType": "text/csv", "fileUri": LINK}}),
    ],
)
def test_a_file_whose_type_is_not_plainly_given_arrives_as_what_it_is(cross, name, data, part):
    file = {"type": "file", "file": {"filename": name, "file_data": data}}
    (content,) = cross("openai", "gemini").sent(messages=[user(file)])["contents"]
    assert content["parts"] == [part]


@pytest.mark.parametrize(("name", "cause"), [("a.docx", "no .docx file inline"), ("a.bin", "give its media type")])
def test_a_file_that_cannot_be_carried_is_refused_with_the_reason(translator, name, cause):
    file = {"type": "file", "file": {"filename": name, "file_data": PNG}}
    reply = translator.call(model="only-anthropic/m", messages=[user(file)])
    assert (reply.status_code, cause in reply.text) == (400, True), reply.text


@pytest.mark.parametrize("target", ["anthropic", "gemini"])
def test_a_formats_description_arrives(cross, target):
    asked = {"type": "json_schema", "name": "a", "description": "Needle", "schema": SCHEMA}
    assert '"description": "Needle"' in json.dumps(cross("responses", target).sent(text={"format": asked}))


def test_a_schema_with_free_keys_is_not_closed_on_claude(cross):
    schema = {"type": "object", "additionalProperties": {"type": "integer"}}
    sent = cross("responses", "anthropic").sent(text={"format": {"type": "json_schema", "name": "a", "schema": schema}})
    assert "output_config" not in sent
    assert '"additionalProperties":{"type":"integer"}' in sent["system"][0]["text"]


def test_a_format_or_a_tuple_that_a_vendor_cannot_enforce_is_only_described(cross):
    members = {"size": {"type": "integer", "format": "int32"}, "pair": {"type": "array", "prefixItems": [{}]}}
    schema = {"type": "object", "properties": members, "required": list(members), "additionalProperties": False}
    asked = {"generationConfig": {"responseJsonSchema": schema}}
    assert cross("gemini", "responses").sent(**asked)["text"]["format"]["strict"] is False
    assert cross("gemini", "anthropic").sent(**asked)["output_config"]["format"]["schema"]["properties"] == {
        "size": {"type": "integer", "description": 'format: "int32"'},
        "pair": {"type": "array", "description": "prefixItems: [{}]"},
    }


@pytest.mark.parametrize("arguments", [{"query": "sky"}, '{"query": "sky"}'], ids=["object", "text"])
def test_a_tool_searchs_arguments_may_be_an_object_or_text(cross, arguments):
    call = {"type": "tool_search_call", "call_id": "a", "execution": "client", "arguments": arguments}
    sent = cross("responses", "anthropic").sent(input=[user("Hi"), call], tools=TOOLS["responses"])
    assert sent["messages"][1]["content"][0]["input"] == {"query": "sky"}


def test_a_namespaces_description_arrives_once(cross):
    members = [{"type": "function", "name": name} for name in "ab"]
    tools = [{"type": "namespace", "name": "north", "description": "Needle", "tools": members}]
    assert json.dumps(cross("responses", "anthropic").sent(tools=tools)).count("Needle") == 1


def test_a_tools_examples_arrive(cross):
    tool = TOOLS["anthropic"][0] | {"input_examples": [{"city": "Oslo"}]}
    assert "Oslo" in cross("anthropic", "responses").sent(tools=[tool])["tools"][0]["description"]


@pytest.mark.parametrize("target", ["anthropic", "gemini"])
@pytest.mark.parametrize("choice", ["none", {"type": "allowed_tools", "mode": "auto", "tools": []}], ids=str)
def test_a_search_that_the_caller_ruled_out_is_not_offered(cross, target, choice):
    assert "tools" not in cross("responses", target).sent(tools=[SEARCH], tool_choice=choice)


def test_allowing_only_the_search_rules_out_the_functions(cross):
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [SEARCH]}
    sent = cross("responses", "anthropic").sent(tools=[SEARCH, *TOOLS["responses"]], tool_choice=choice)
    assert [tool["name"] for tool in sent["tools"]] == ["web_search"]


@pytest.mark.parametrize(
    ("caller", "target", "fields"),
    [
        ("responses", "anthropic", {"tools": [SEARCH | {"user_location": PLACE}]}),
        ("anthropic", "responses", {"tools": [{"type": "web_search_20250305", "user_location": PLACE}]}),
        ("openai", "responses", {"web_search_options": {"user_location": {"approximate": PLACE}}}),
        ("openai", "anthropic", {"tools": [{"type": "openrouter:web_search", "parameters": {"user_location": PLACE}}]}),
    ],
)
def test_a_search_keeps_the_users_location(cross, caller, target, fields):
    assert cross(caller, target).sent(**fields)["tools"][0]["user_location"] == PLACE


def test_the_limits_of_a_search_that_gemini_lacks_are_named(cross):
    tool = {"type": "web_search_20250305", "user_location": PLACE, "max_uses": 1}
    assert cross("anthropic", "gemini").call(tools=[tool]).headers["x-gateway-dropped"] == "max_uses, user_location"


def test_geminis_own_searches_in_a_history_become_text(cross):
    call = {"toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["Oslo"]}}}
    found = {"toolResponse": {"toolType": "GOOGLE_SEARCH_WEB", "response": {"search_suggestions": "<p>", "sky": 1}}}
    searched = {"role": "model", "parts": [call, found]}
    asked = {"parts": [{"text": "Hi"}]}
    sent = cross("gemini", "openai").sent(contents=[asked, searched, asked])
    assert sent["messages"][1] == assistant('(Searched the web: Oslo)\n\n(Found: {"sky":1})')


def test_geminis_newer_settings_are_carried(cross):
    config = {"thinkingConfig": {"thinkingLevel": "XHIGH"}, "responseFormat": [{"text": {"schema": SCHEMA}}]}
    sent = cross("gemini", "responses").sent(generationConfig=config)
    assert (sent["reasoning"]["effort"], sent["text"]["format"]["schema"]) == ("xhigh", SCHEMA)


def test_settings_and_reminders_among_the_input_take_effect(cross):
    update = {"type": "configuration_update", "reasoning": {"effort": "low"}}
    reminder = {"type": "current_time_reminder", "id": "a", "current_time": "12:00"}
    sent = cross("responses", "openai").sent(input=[user("Hi"), update, reminder], reasoning={"effort": "high"})
    assert (sent["reasoning_effort"], sent["messages"][-1]) == ("low", user("The time is now 12:00."))


def test_a_stream_that_comes_whole_in_its_first_event_is_an_answer(cross):
    message = replies.plain("anthropic") | {"content": [tool_use()], "stop_reason": "tool_use"}
    events = [{"type": "message_start", "message": message}, {"type": "message_stop"}]
    chunks = cross("openai", "anthropic").events(stream(list(map(replies.event, events))))
    assert "Oslo" in json.dumps(chunks)
    assert chunks[-1]["choices"][0]["finish_reason"] == "tool_calls"


def test_only_half_a_surrogate_pair_is_replaced(cross):
    said = "\ud83d, \ude00, \ud83d\U0001f600, \\ud83d, \\\ud83d"
    (block,) = answer_to_claude(cross, "openai", json.dumps(chat_reply(message={"content": said})).encode())["content"]
    assert block["text"] == "?, ?, ?\U0001f600, \\ud83d, \\?"
