"""Reads a request to the Responses API."""

from collections.abc import Iterator

from gateway.common.slices import Steps
from gateway.formats.json_values import Json
from gateway.translate import attachments, emulated
from gateway.translate.arguments import as_json, as_text, custom_arguments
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
    text_of,
)
from gateway.translate.openai_shared import EFFORTS, TOOL_MODES, function_tool, output_format
from gateway.translate.reading import Node, cache_mark, reasoning_in, settings_of, untranslatable, user_location

_SPELLINGS = {
    "turns": "input",
    "reasoning_summary": "reasoning.summary",
    "forced_tool": "tool_choice",
    "allowed_tools": "tool_choice",
    "output_schema": "text.format",
    "cache_marks": "prompt_cache_breakpoint",
}
_NUMBERS = ("temperature", "top_p", "frequency_penalty", "presence_penalty")
_READ = frozenset(
    (
        *("model", "input", "instructions", "stream", "stream_options", "max_output_tokens", "include"),
        *("tools", "tool_choice", "parallel_tool_calls", "text", "reasoning", *_NUMBERS),
    )
)
_STORED = "what it refers to is stored at one vendor, so send the whole conversation as input"
BOUND_FIELDS = {
    **dict.fromkeys(("previous_response_id", "conversation", "prompt"), _STORED),
    "background": "a response cannot be fetched later",
}
_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_RESULTS = ("function_call_output", "custom_tool_call_output", "local_shell_call_output")
_LONGEST_NAMESPACE = 256


def read_request(body: Json) -> Steps[Conversation]:
    request = Node(body)
    request.refuse(BOUND_FIELDS)
    text, reasoning = request.child("text"), request.child("reasoning")
    conversation = Conversation(
        _SPELLINGS,
        [Turn("system", [Text(request.string("instructions"))])],
        one_call_at_a_time=request.flag("parallel_tool_calls") is False,
        output_format=output_format(text.child("format"), text.child("format")),
        output_limit=request.integer("max_output_tokens") or None,
        settings=settings_of(request, _NUMBERS, _SPELLINGS),
        dropped={*request.others(_READ), *text.others(["format"]), *reasoning.others(["effort", "summary"])},
    )
    if set(request.strings("include")) - {"reasoning.encrypted_content"}:
        conversation.dropped.add("include")
    if reasoning.has("effort") or reasoning.has("summary"):
        conversation.thinking = Thinking(reasoning.choice("effort", EFFORTS), is_shown=reasoning.has("summary"))
    yield from _add_tools(request, conversation)
    if type(request.get("input")) is str:
        conversation.turns.append(Turn("user", [Text(request.string("input"))]))
    else:
        for item in request.items("input"):
            conversation.turns.append((yield from _turn(item, conversation)))
            yield
    _choose_tools(request, conversation)
    return conversation


def _turn(item: Node, conversation: Conversation) -> Steps[Turn]:
    """An item may also bring tools, which are added to the conversation's."""
    kind = item.string("type", "message" if item.has("role") or not item.has("id") else "item_reference")
    if kind == "message":
        return Turn(item.choice("role", _ROLES), [*(yield from _content(item, "content"))])
    if kind in _RESULTS:
        return Turn(
            "tool", [Result(item.string("call_id") or item.string("id"), (yield from _content(item, "output")))]
        )
    if kind == "reasoning":
        thought = (yield from _content(item, "summary")) or (yield from _content(item, "content"))
        return Turn("assistant", [reasoning_in(text_of(thought), item.string("encrypted_content"))])
    if kind in ("additional_tools", "tool_search_output"):
        known = len(conversation.tools)
        yield from _add_tools(item, conversation)
        loaded = emulated.tools_loaded(tool.name for tool in conversation.tools[known:])
        return Turn("tool", [Result(item.string("call_id"), [loaded])] if _is_run_by_caller(item) else [])
    if kind == "configuration_update":
        _update(item, conversation)
        return Turn("system", [])
    if kind == "current_time_reminder":
        return Turn("system", [Text(f"The time is now {item.required('current_time')}.")])
    if kind == "item_reference":
        raise untranslatable(item.path, f"it is an item_reference, and {_STORED}")
    return Turn("assistant", _actions(item, kind))


def _update(item: Node, conversation: Conversation) -> None:
    """Only the next answer is made, so the last setting is the one that counts."""
    item.refuse({"tools": "changes to the tools are not translated, so list them in tools"})
    if item.child("reasoning").has("effort"):
        conversation.thinking = conversation.thinking or Thinking()
        conversation.thinking.effort = item.child("reasoning").choice("effort", EFFORTS)
    if (asked := item.child("text").child("format")).members:
        conversation.output_format = output_format(asked, asked)


def _actions(item: Node, kind: str) -> list[Block]:
    call_id, namespace = item.string("call_id") or item.string("id"), item.string("namespace")
    if kind == "function_call":
        return [Call(call_id, item.required("name"), item.string("arguments"), namespace)]
    if kind == "custom_tool_call":
        return [Call(call_id, item.required("name"), custom_arguments(item.string("input")), namespace)]
    if kind == "local_shell_call":
        action = {name: value for name, value in item.child("action").members.items() if value and name != "type"}
        return [Call(call_id, "local_shell", as_json(action))]
    if kind == "tool_search_call":
        return [Call(call_id, "tool_search", as_text(item.get("arguments")))] if _is_run_by_caller(item) else []
    if kind == "web_search_call":
        done = item.child("action")
        return [emulated.search_made(done.string("query") or "; ".join(done.strings("queries")) or done.string("url"))]
    raise item.unknown_type()


def _is_run_by_caller(search: Node) -> bool:
    return search.string("execution") == "client"


def _content(item: Node, name: str) -> Steps[list[Text | Attachment]]:
    if type(item.get(name)) is str:
        return [Text(item.string(name))]
    blocks = []
    for part in item.items(name):
        blocks.append(block := _part(part))
        block.cache = cache_mark(part)
        yield
    return blocks


def _part(part: Node) -> Text | Attachment:
    kind = part.get("type")
    if kind in ("input_text", "output_text", "summary_text", "reasoning_text", "text"):
        return Text(part.string("text"))
    if kind == "refusal":
        return Text(part.string(kind))
    if kind == "input_audio":
        audio = part.child(kind)
        return attachments.inline(part.path, f"audio/{audio.required('format')}", audio.required("data"))
    part.refuse(attachments.STORED_FILE)
    if kind == "input_image":
        image = attachments.linked(part.path, part.required("image_url"), "image/jpeg")
        image.detail = part.string("detail")
        return image
    if kind != "input_file":
        raise part.unknown_type()
    if url := part.string("file_url"):
        return attachments.file_url(part.path, url, part.string("filename"))
    return attachments.file_data(part.path, part.required("file_data"), part.string("filename"))


def _add_tools(holder: Node, conversation: Conversation) -> Steps[None]:
    for tool in holder.items("tools"):
        kind = tool.required("type")
        if kind.startswith("web_search"):
            if tool.flag("external_web_access") is False:  # it allows only the vendor's own cache of pages
                conversation.dropped.add("web_search")
            else:
                filters = tool.child("filters")
                domains = filters.strings("allowed_domains"), filters.strings("blocked_domains")
                location = user_location(tool.child("user_location"))
                conversation.web_search = WebSearch(tool.path, *domains, location=location)
        elif kind == "tool_search" and not _is_run_by_caller(tool):
            conversation.dropped.add(kind)
        else:
            for each in _tools(tool, kind):
                conversation.tools.append(each)
                yield
        yield


def _tools(tool: Node, kind: str) -> Iterator[Tool]:
    if kind == "namespace":
        namespace, about = tool.required("name"), tool.string("description")
        if len(namespace) > _LONGEST_NAMESPACE:  # each of its tools repeats it
            raise tool.wrong("name", f"at most {_LONGEST_NAMESPACE} characters long")
        for member in tool.items("tools"):
            function = _function(member, namespace)
            if about:  # said once, since a namespace may have hundreds of tools
                function.description, about = f"{function.description}\n\nAbout {namespace}: {about}".lstrip(), ""
            yield function
    elif kind == "tool_search":
        yield Tool(kind, tool.string("description"), tool.object("parameters"), kind="tool_search")
    else:
        yield emulated.local_shell() if kind == "local_shell" else _function(tool, "")


def _function(tool: Node, namespace: str) -> Tool:
    if tool.get("type") == "custom":
        return emulated.custom_tool(tool, tool.child("format"), namespace)
    if tool.get("type") != "function":
        raise tool.unknown_type()
    return function_tool(tool, namespace)


def _choose_tools(request: Node, conversation: Conversation) -> None:
    search = conversation.web_search
    if type(request.get("tool_choice")) is not dict:
        if request.has("tool_choice"):
            conversation.tool_choice = ToolChoice(request.choice("tool_choice", TOOL_MODES))
        if search:
            search.is_forced = request.get("tool_choice") == "required" and not conversation.tools
        return
    choice = request.child("tool_choice")
    if choice.get("type") == "allowed_tools":
        mode, allowed = choice.choice("mode", TOOL_MODES), list(choice.few("tools"))
        among = [_named(tool) for tool in allowed if not tool.required("type").startswith("web_search")]
        conversation.tool_choice = ToolChoice(mode, among)
        if len(among) == len(allowed):
            conversation.web_search = None
        elif search and not among:
            conversation.tools, search.is_forced = [], mode == "required"
    elif search and choice.required("type").startswith("web_search"):
        search.is_forced = True
    else:
        conversation.tool_choice = ToolChoice("required", [_named(choice)])


def _named(choice: Node) -> Tool:
    return Tool(choice.string("name") or choice.required("type"), namespace=choice.string("namespace"))
