"""Where MCP messages name tasks. To the server all organisations are one client, so the gateway tells them apart."""

from gateway.errors import Code
from gateway.errors.error import as_denial
from gateway.formats.json_body import invalid
from gateway.formats.json_values import Json, as_object, as_objects, as_string
from gateway.tools.mcp import Message, ProtocolFault
from gateway.tools.mcp_replies import RELATED_TASK

_INVALID_PARAMS = -32602
_MOST_NAMED = 100


def tasks_named(message: Message) -> list[str]:
    """The server's tasks that a client's request would read or change."""
    if not message.method or message.method.startswith("notifications/"):  # those are about the client's own tasks
        return []
    params, method = message.params, message.method.lower()
    related = params.child("_meta").options(RELATED_TASK)
    named = [related.get(related.spelling("taskId", "task_id"), str)]
    if method.startswith("tasks/") and method != "tasks/list":
        named.append(params.get(params.spelling("taskId", "task_id"), str) or "")
    if method == "subscriptions/listen":
        wanted = params.child("notifications")
        if len(wanted.raw(name := wanted.spelling("taskIds", "task_ids")) or b"") > 1000 * _MOST_NAMED:
            raise invalid(f"A subscription names at most {_MOST_NAMED} tasks.")
        named += map(as_string, wanted.get(name, list) or ())
    if len(named) > _MOST_NAMED + 1:
        raise invalid(f"A subscription names at most {_MOST_NAMED} tasks.")
    return [task for task in named if task is not None]


def task_created(reply: Json) -> str | None:
    """In revision 2025-11-25, and in the extension that follows it."""
    result = as_object(reply.get("result"))
    task = result if result.get("resultType") == "task" else as_object(result.get("task"))
    return as_string(task.get("taskId")) or None


def task_spoken_of(message: Json) -> str | None:
    """The task that a server's own notification or request is about."""
    params = as_object(message.get("params"))
    if as_string(message.get("method")).startswith("notifications/tasks"):
        return as_string(params.get("taskId"))
    return as_string(as_object(as_object(params.get("_meta")).get(RELATED_TASK)).get("taskId")) or None


def tasks_listed(reply: Json) -> list[str] | None:
    """None if the reply is no list of tasks. It goes by shape, as a resumed stream carries other requests' replies."""
    tasks = as_object(reply.get("result")).get("tasks")
    return [as_string(task.get("taskId")) for task in as_objects(tasks)] if isinstance(tasks, list) else None


def task_not_found(org: str, *, has_session: bool) -> ProtocolFault:
    """A client with a session would take a 404 for its end."""
    error = ProtocolFault(_INVALID_PARAMS, "Task not found.", 200 if has_session else 404)
    error.error_code = Code.NOT_FOUND
    return as_denial(error, f"The MCP task does not belong to the organisation {org}")
