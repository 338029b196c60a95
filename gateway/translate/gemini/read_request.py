"""Reads a request to generate content."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, Literal, Self

from gateway.common.slices import Steps
from gateway.formats.json_values import Json
from gateway.translate import attachments, emulated
from gateway.translate.arguments import as_json
from gateway.translate.conversation import (
    Attachment,
    Block,
    Call,
    Conversation,
    OutputFormat,
    Reasoning,
    Result,
    Role,
    Text,
    Thinking,
    Tool,
    ToolChoice,
    Turn,
    WebSearch,
)
from gateway.translate.fitting import BUDGETS
from gateway.translate.parsing import LIMITS
from gateway.translate.reading import Node, settings_of, untranslatable
from gateway.translate.schemas import from_openapi
from gateway.translate.state import untag

_SPELLINGS = {
    "turns": "contents",
    "top_p": "topP",
    "top_k": "topK",
    "frequency_penalty": "frequencyPenalty",
    "presence_penalty": "presencePenalty",
    "stop": "stopSequences",
    "reasoning": "thinkingConfig",
    "reasoning_summary": "includeThoughts",
    "forced_tool": "toolConfig",
    "allowed_tools": "allowedFunctionNames",
    "output_schema": "responseJsonSchema",
}
_NUMBERS = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
_READ = ("model", "contents", "systemInstruction", "tools", "toolConfig", "generationConfig")
_READ_OF_CONFIG = (
    *("maxOutputTokens", "candidateCount", "stopSequences", "thinkingConfig", "responseModalities", "responseFormat"),
    *("responseMimeType", "responseSchema", "responseJsonSchema", *(_SPELLINGS.get(name, name) for name in _NUMBERS)),
)
_SEARCHES = ("googleSearch", "googleSearchRetrieval")
_ROLES: dict[str, Role] = {"": "user", "user": "user", "function": "user", "tool": "user", "model": "assistant"}
_MODES: dict[str, Literal["auto", "none", "required"]] = {
    **dict.fromkeys(("", "mode_unspecified", "auto", "validated"), "auto"),
    "none": "none",
    "any": "required",
}
_LEVELS = {"": "", "thinking_level_unspecified": "", **{name: name for name in BUDGETS}}


@lru_cache(maxsize=256)
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


class _Node(Node):
    """Google reads each name in camelCase or snake_case, and one object where a list of them belongs."""

    __slots__ = ()

    def __init__(self, value: Any, path: str = "") -> None:
        super().__init__(value, path)
        self.get = lambda name: value.get(name if name in value else _snake_case(name))

    def spelling(self, name: str) -> str:
        return name if name in self.members or _snake_case(name) not in self.members else _snake_case(name)

    def items(self, name: str) -> Iterator[Self]:
        return iter([self.child(name)]) if type(self.get(name)) is dict else super().items(name)

    def _spelled(self, names: Collection[str]) -> Collection[str]:
        return {*names, *map(_snake_case, names)}


def read_request(body: Json) -> Steps[Conversation]:
    request = _Node(body)
    if request.has("generateContentRequest"):  # a count of tokens
        request = request.child("generateContentRequest")
    request.refuse({"cachedContent": "the cache is stored at Google"})
    config = request.child("generationConfig")
    config.refuse_several("candidateCount")
    if {modality.upper() for modality in config.strings("responseModalities")} - {"TEXT"}:
        raise untranslatable(config.at("responseModalities"), "only answers in text are translated")
    conversation = Conversation(
        _SPELLINGS,
        tool_choice=_tool_choice(request.child("toolConfig").child("functionCallingConfig")),
        output_format=(yield from _output_format(config)),
        output_limit=config.integer("maxOutputTokens") or None,
        thinking=_thinking(config.child("thinkingConfig")),
        settings=settings_of(config, _NUMBERS, _SPELLINGS),
        dropped={*request.others(_READ), *config.others(_READ_OF_CONFIG)},
    )
    for tool in request.items("tools"):
        yield from _add_tools(tool, conversation)
    if conversation.web_search:  # as Gemini CLI asks for a search, in a request of its own
        conversation.web_search.is_forced = not conversation.tools
    turns = conversation.turns
    turns.append(Turn("system", (yield from _users(request.child("systemInstruction")))))
    said: list[Node] = []  # a streamed answer is kept as one content for each chunk
    room = LIMITS.containers
    for content in request.items("contents"):
        if content.choice("role", _ROLES) == "assistant":
            said.append(content)
        else:
            answer = yield from _models(said, room)
            turns += [Turn("assistant", answer), Turn("user", (yield from _users(content)))]
            said, room = [], room - len(answer)
        yield
    turns.append(Turn("assistant", (yield from _models(said, room))))
    return conversation


def _users(content: Node) -> Steps[list[Block]]:
    blocks: list[Block] = []
    for part in content.items("parts"):
        if part.has("functionResponse"):
            blocks.append((yield from _result(part.child("functionResponse"))))
        else:
            blocks.append(_said(part))
        yield
    return blocks


def _models(contents: list[Node], most_states: int) -> Steps[list[Block]]:
    """State rides on a later part than the reasoning that it signs, so it goes back to the front."""
    states: list[Block] = []
    thought: list[str] = []
    blocks: list[Block | list[str]] = []
    for content in contents:
        for part in content.items("parts"):
            states += [Reasoning(state.text, state) for state in untag(part.string("thoughtSignature"))]
            if len(states) > most_states:
                raise untranslatable(part.at("thoughtSignature"), "the conversation holds too many pieces of reasoning")
            if part.has("functionCall"):
                call = part.child("functionCall")
                blocks.append(Call(call.string("id"), call.required("name"), as_json(call.child("args").members)))
            elif type(block := _said(part)) is not Text or _is_search(part):
                blocks.append(block)
            elif part.get("thought"):
                thought.append(block.text)
            elif blocks and isinstance(blocks[-1], list):
                blocks[-1].append(block.text)
            else:
                blocks.append([block.text])
            yield
        yield
    reasoning = states or [Reasoning("".join(thought))] * bool(thought)
    return [*reasoning, *(Text("".join(block)) if isinstance(block, list) else block for block in blocks)]


def _is_search(part: Node) -> bool:
    return part.has("toolCall") or part.has("toolResponse")


def _search(part: Node) -> Text:
    """Gemini shows its own tools' calls when asked to. A search's suggestions are only a widget, in HTML."""
    step = part.child("toolCall" if part.has("toolCall") else "toolResponse")
    if step.string("toolType") != "GOOGLE_SEARCH_WEB":
        raise untranslatable(step.path, "only Gemini has that tool")
    if part.has("toolCall"):
        asked = step.child("args")
        return emulated.search_made(asked.string("query") or "; ".join(asked.strings("queries")))
    found = {name: value for name, value in step.child("response").members.items() if name != "search_suggestions"}
    return Text(f"(Found: {as_json(found)})" if found else "")


def _said(part: Node) -> Text | Attachment:
    if _is_search(part):
        return _search(part)
    if part.has("inlineData"):
        inline = part.child("inlineData")
        media_type, data = inline.required("mimeType"), inline.required("data")
        return attachments.inline(part.path, media_type, data, inline.string("displayName"))
    if part.has("fileData"):
        file = part.child("fileData")
        uri, media_type = file.required("fileUri"), file.string("mimeType")
        return attachments.linked(file.at("fileUri"), uri, attachments.ANY_BYTES, media_type=media_type)
    if not part.has("text") and (unknown := part.others(("thought", "thoughtSignature"))):
        raise untranslatable(unknown[0], "only Gemini has such a part there")
    return Text(part.string("text"))


def _result(result: Node) -> Steps[Result]:
    """`output` and `error` are Google's own wrappers, and any other object is the result itself."""
    response = result.child("response").members
    wrapper = next((name for name in ("output", "error") if response.keys() == {name}), None)
    value = response[wrapper] if wrapper else response
    content: list[Text | Attachment] = [Text(value if type(value) is str else as_json(value))]
    for part in result.items("parts"):
        content.append(_said(part))
        yield
    return Result(result.string("id"), content, result.required("name"), is_error=wrapper == "error")


def _add_tools(tool: Node, conversation: Conversation) -> Steps[None]:
    known = {tool.spelling(name) for name in ("functionDeclarations", *_SEARCHES)}
    for name, value in tool.members.items():
        if name not in known and value is not None:
            raise untranslatable(Node({name: True}, tool.path).others(())[0], "only Gemini has that tool")
    if any(map(tool.has, _SEARCHES)):
        blocked = tool.child("googleSearch").strings("excludeDomains")
        conversation.web_search = WebSearch(tool.at("googleSearch"), blocked_domains=blocked)
    for function in tool.items("functionDeclarations"):
        schema = yield from _schema(function, "parameters", "parametersJsonSchema")
        conversation.tools.append(Tool(function.required("name"), function.string("description"), schema))
        yield
    yield


def _schema(holder: Node, as_openapi: str, as_json_schema: str) -> Steps[Json | None]:
    older = holder.object(as_openapi)
    return holder.object(as_json_schema) or (older and (yield from from_openapi(older)))


def _output_format(config: Node) -> Steps[OutputFormat | None]:
    for formats in config.items("responseFormat"):
        if others := formats.others(["text"]):
            raise untranslatable(others[0], "only answers in text are translated")
        text = formats.child("text")
        schema = text.object("schema") or text.object("jsonSchema")
        if schema or text.string("mimeType").lower().endswith("json"):
            return OutputFormat(schema)
        yield
    schema = yield from _schema(config, "responseSchema", "responseJsonSchema")
    media_type = config.string("responseMimeType", "application/json" if schema else "text/plain")
    if media_type not in ("application/json", "text/plain"):
        raise untranslatable(config.at("responseMimeType"), "only text and JSON are translated")
    return OutputFormat(schema) if media_type == "application/json" else None


def _tool_choice(config: Node) -> ToolChoice | None:
    among = list(map(Tool, config.strings("allowedFunctionNames")))
    return ToolChoice(config.choice("mode", _MODES), among) if config.members else None


def _thinking(config: Node) -> Thinking | None:
    budget, is_shown = config.integer("thinkingBudget"), bool(config.flag("includeThoughts"))
    effort = "none" if budget == 0 else config.choice("thinkingLevel", _LEVELS)
    if not (effort or budget or is_shown):
        return None
    return Thinking(effort, budget if budget and budget > 0 else None, is_shown)
