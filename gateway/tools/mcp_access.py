"""Which grant each MCP method needs, and what a key is shown of a server's lists."""

from collections.abc import Callable
from typing import Any

from gateway.formats.json_values import Json
from gateway.tools.mcp import CALL_TOOL, Message

WHOLE_SERVER = "*"  # in place of a tool's name: any grant on the server will do

_READ, _GET_PROMPT = "resources/read", "prompts/get"
_HOUSEKEEPING = frozenset(
    {
        *("initialize", "server/discover", "ping", "logging/setLevel", "subscriptions/listen"),
        *("tools/list", "prompts/list", "resources/list", "resources/templates/list"),
    }
)
# A resource is granted by its method, not its URI, which each server normalises in its own way.
_GOES_WITH = {"resources/subscribe": _READ, "resources/unsubscribe": _READ}
_LISTS = {"prompts": _GET_PROMPT, "resources": _READ, "resourceTemplates": _READ}


def grant_needed(message: Message | None) -> str:
    """What follows `mcp:SERVER/` in the resource. A method that is not known here needs a grant by its own name."""
    if message is None or message.method is None:
        return WHOLE_SERVER
    method = message.method
    if method == CALL_TOOL:
        return message.name or ""
    if method == "subscriptions/listen" and message.params.child("notifications").raw("resourceSubscriptions"):
        return _READ
    if method in _HOUSEKEEPING or (method.startswith("notifications/") and message.id is None):
        return WHOLE_SERVER
    return _GOES_WITH.get(method, method)


def changes_nothing(message: Message) -> bool:
    return message.method in _HOUSEKEEPING or message.method in _LISTS.values()


def filtered(reply: Json, is_granted: Callable[[str], bool]) -> Json | None:
    """The reply without what the key may not use, or None if it is no list.

    It goes by shape, since a resumed stream carries replies to requests that this call never saw.
    """
    result = reply.get("result")
    if not isinstance(result, dict):
        return None
    kept: Json = {name: [] for name, grant in _LISTS.items() if _has_list(result, name) and not is_granted(grant)}
    if _has_list(result, "tools"):
        kept["tools"] = [tool for tool in result["tools"] if (name := _name_of(tool)) and is_granted(name)]
    if "cacheScope" in result and any(_has_list(result, name) for name in ("tools", *_LISTS)):
        kept["cacheScope"] = "private"  # another key is shown another list
    return {**reply, "result": result | kept} if kept else None


def _has_list(result: Json, name: str) -> bool:
    return isinstance(result.get(name), list)


def _name_of(tool: Any) -> str | None:
    name = tool.get("name") if isinstance(tool, dict) else None
    return name if isinstance(name, str) else None
