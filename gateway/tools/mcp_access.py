"""Which grant each MCP method needs, and what a key is shown of a server's lists."""

from collections.abc import Callable

from gateway.formats.json_values import Json, as_object, as_string
from gateway.tools.mcp import CALL_TOOL, Message
from gateway.tools.mcp_replies import ItemFilter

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


def list_filters(reply: Json, is_granted: Callable[[str], bool]) -> dict[str, ItemFilter]:
    """What the key may see of each list in a reply. A list that needs no change has no filter.

    It goes by shape, since a resumed stream carries replies to requests that this call never saw.
    """
    result = as_object(reply.get("result"))
    filters: dict[str, ItemFilter] = {}
    for name, grant in _LISTS.items():
        if isinstance(result.get(name), list) and (not (sees := is_granted(grant)) or "cacheScope" in result):
            filters[name] = _any_item if sees else _no_item
    if isinstance(result.get("tools"), list):
        filters["tools"] = lambda tool: bool(name := as_string(tool.get("name"))) and is_granted(name)
    return filters


def _any_item(item: Json) -> bool:
    return True


def _no_item(item: Json) -> bool:
    return False
