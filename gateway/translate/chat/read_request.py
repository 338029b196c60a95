"""Reads a request for a chat completion."""

from gateway.common.slices import Steps
from gateway.formats.json_values import Json, as_objects, as_string
from gateway.translate import attachments
from gateway.translate.arguments import as_json, custom_arguments
from gateway.translate.conversation import (
    Attachment,
    Block,
    Call,
    Conversation,
    Result,
    Role,
    Text,
    Thinking,
    Tool,
    ToolChoice,
    Turn,
    WebSearch,
)
from gateway.translate.emulated import custom_tool
from gateway.translate.openai_shared import EFFORTS, TOOL_MODES, function_tool, output_format
from gateway.translate.reading import Node, cache_mark, reasoning_in, settings_of, untranslatable, user_location
from gateway.translate.state import is_tagged

_SPELLINGS = {
    "turns": "messages",
    "reasoning": "reasoning_effort",
    "forced_tool": "tool_choice",
    "allowed_tools": "tool_choice",
    "output_schema": "response_format",
    "cache_marks": "cache_control",
}
_NUMBERS = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
_READ = frozenset(
    (
        *("model", "messages", "stream", "stream_options", "n", "modalities", "max_tokens", "max_completion_tokens"),
        *("tools", "tool_choice", "parallel_tool_calls", "web_search_options", "response_format", "stop"),
        *("reasoning_effort", "reasoning", "cache_control", *_NUMBERS),
    )
)
_OLD_FORM = "this older form is not translated, so use tools"
_REFUSED = {"functions": _OLD_FORM, "function_call": _OLD_FORM, "audio": "spoken answers are not translated"}
# Parts that hold a URL, with the usual type of each. All but the first are other servers' additions.
_LINKED_TYPES = {
    "image_url": "image/jpeg",
    "document_url": attachments.PDF,
    "audio_url": "audio/mp3",
    "video_url": "video/mp4",
}
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}


def read_request(body: Json) -> Steps[Conversation]:
    request = Node(body)
    request.refuse(_REFUSED)
    request.refuse_several("n")
    if set(request.strings("modalities")) - {"text"}:
        raise untranslatable("modalities", "only answers in text are translated")
    answer_format = request.child("response_format")
    conversation = Conversation(
        _SPELLINGS,
        tool_choice=_tool_choice(request),
        one_call_at_a_time=request.flag("parallel_tool_calls") is False,
        output_format=output_format(answer_format, answer_format.child("json_schema")),
        output_limit=request.integer("max_completion_tokens") or request.integer("max_tokens") or None,
        thinking=_thinking(request),
        settings=settings_of(request, _NUMBERS, _SPELLINGS),
        cache=cache_mark(request),
        dropped=set(request.others(_READ)),
    )
    if request.has("web_search_options"):
        place = request.child("web_search_options").child("user_location").child("approximate")
        conversation.web_search = WebSearch("web_search_options", location=user_location(place))
    for tool in request.items("tools"):
        if tool.get("type") == "openrouter:web_search":
            conversation.web_search = _routers_search(tool)
        else:
            conversation.tools.append(_tool(tool))
        yield
    for message in request.items("messages"):
        conversation.turns.append((yield from _turn(message)))
        if message.get("name") and message.get("role") != "tool":
            conversation.dropped.add("messages.name")
    return conversation


def _turn(message: Node) -> Steps[Turn]:
    role, content = message.choice("role", _ROLES), (yield from _content(message))
    if role == "tool":
        mark = cache_mark(message) or (content[-1].cache if content else None)
        return Turn(role, [Result(message.string("tool_call_id"), content, cache=mark)])
    if role != "assistant":
        return Turn(role, [*content])
    message.refuse(_REFUSED)
    blocks: list[Block] = []
    thought = as_string(message.get("reasoning_content") or message.get("reasoning"))
    tags = [data for detail in as_objects(message.get("reasoning_details")) if is_tagged(data := detail.get("data"))]
    for tag in tags or [""] * bool(thought):
        blocks.append(reasoning_in("" if blocks else thought, as_string(tag)))
        yield
    blocks += [*content, Text(message.string("refusal"))]
    for call in message.items("tool_calls"):
        blocks.append(_call(call))
        yield
    return Turn(role, blocks)


def _content(message: Node) -> Steps[list[Text | Attachment]]:
    yield
    if type(message.get("content")) is not list:
        return [Text(message.string("content"), cache=cache_mark(message))]
    blocks = []
    for part in message.items("content"):
        if part.get("type") not in ("thinking", "reasoning"):  # Mistral's and Databricks' own
            blocks.append(block := _part(part))
            block.cache = cache_mark(part)
        yield
    return blocks


def _part(part: Node) -> Text | Attachment:
    kind = part.string("type")
    if kind in ("text", "refusal"):
        return Text(part.string(kind))
    if kind in _LINKED_TYPES:
        link = Node({"url": part.get(kind)}, part.path) if type(part.get(kind)) is str else part.child(kind)
        url, name = link.required("url"), part.string("document_name")
        attachment = attachments.linked(part.path, url, _LINKED_TYPES[kind], name)
        attachment.detail = link.string("detail")
        return attachment
    if kind == "input_audio":
        audio = part.child(kind)
        return attachments.inline(part.path, f"audio/{audio.required('format')}", audio.required("data"))
    if kind != "file":
        raise part.unknown_type()
    file = part.child(kind)
    file.refuse(attachments.STORED_FILE)
    data, name = file.required("file_data"), file.string("filename")
    if data.startswith(("https://", "http://")):  # as routers take it
        return attachments.file_url(part.path, data, name)
    return attachments.file_data(part.path, data, name)


def _call(call: Node) -> Call:
    if call.get("type") == "custom":
        custom = call.child("custom")
        return Call(call.string("id"), custom.required("name"), custom_arguments(custom.string("input")))
    function = call.child("function")
    given = function.get("arguments")
    arguments = as_json(given) if type(given) is dict else function.string("arguments")
    return Call(call.string("id"), function.required("name"), arguments)


def _tool(tool: Node) -> Tool:
    kind = tool.string("type", "function")
    if kind == "custom":
        return custom_tool(custom := tool.child(kind), custom.child("format").child("grammar"))
    if kind != "function":
        raise tool.unknown_type()
    read = function_tool(tool.child(kind))
    read.cache = cache_mark(tool)
    return read


def _routers_search(tool: Node) -> WebSearch:
    asked = tool.child("parameters")
    domains = asked.strings("allowed_domains"), asked.strings("excluded_domains")
    location = user_location(asked.child("user_location"))
    return WebSearch(tool.path, *domains, asked.integer("max_uses"), location=location)


def _tool_choice(request: Node) -> ToolChoice | None:
    if type(request.get("tool_choice")) is not dict:
        return ToolChoice(request.choice("tool_choice", TOOL_MODES)) if request.has("tool_choice") else None
    choice = request.child("tool_choice")
    if choice.get("type") != "allowed_tools":
        return ToolChoice("required", [_named(choice)])
    allowed = choice.child("allowed_tools")
    return ToolChoice(allowed.choice("mode", TOOL_MODES), list(map(_named, allowed.few("tools"))))


def _named(choice: Node) -> Tool:
    return Tool(choice.child("custom" if choice.get("type") == "custom" else "function").required("name"))


def _thinking(request: Node) -> Thinking | None:
    """Routers write it as an object."""
    if request.has("reasoning_effort"):
        return Thinking(request.choice("reasoning_effort", EFFORTS), is_shown=True)
    asked = request.child("reasoning")
    if not asked.members:
        return None
    effort = "none" if asked.flag("enabled") is False else asked.choice("effort", EFFORTS)
    return Thinking(effort, asked.integer("max_tokens"), is_shown=not asked.flag("exclude"))
