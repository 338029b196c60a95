"""The permission engine: a deny overrides an allow, and whatever is not granted is refused."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.common.patterns import matches
from gateway.errors import AgentError, Category, Code

ACTION_OF_METHOD = {
    "GET": "read",
    "HEAD": "read",
    "OPTIONS": "read",
    "POST": "create",
    "PUT": "update",
    "PATCH": "update",
    "DELETE": "delete",
}
_PORT = re.compile(r":\d+$")


@dataclass(frozen=True, slots=True)
class Actor:
    id: str
    org: str = "default"
    roles: Sequence[str] = ()
    admin: bool = False
    system: bool = False


@dataclass(frozen=True, slots=True)
class Policy:
    id: str
    effect: Literal["allow", "deny"]
    actions: Sequence[str]
    resources: Sequence[str]


@dataclass(frozen=True, slots=True)
class Decision:
    allowed: bool
    reason: str
    matched_policy: str | None = None
    evaluated_policies: int = 0


Roles = Mapping[str, Sequence[Policy]]


class PermissionDenied(AgentError):
    def __init__(
        self, reason: str, actor: Actor, action: str, resource: str, *, matched_policy: str | None = None
    ) -> None:
        super().__init__(
            Category.SECURITY,
            f"Permission denied: {reason}",
            metadata={"action": action, "resource": resource},
            error_code=Code.PERMISSION_DENIED,
        )
        self.reason = self.denial = reason
        self.matched_policy = matched_policy
        self.actor = actor
        self.action = action
        self.resource = resource


def can_perform(actor: Actor, action: str, resource: str, roles: Roles) -> Decision:
    if actor.admin:
        return Decision(True, "Organisation admin")
    if not actor.roles and not actor.system:
        return Decision(False, "Actor has no roles assigned")
    policies = [policy for role in actor.roles or ("system",) for policy in roles.get(role, ())]
    applicable = [policy for policy in policies if _applies(policy, action, resource)]
    for policy in applicable:
        if policy.effect != "allow":
            return Decision(False, f"Denied by policy: {policy.id}", policy.id, len(policies))
    if applicable:
        return Decision(True, f"Allowed by policy: {applicable[0].id}", applicable[0].id, len(policies))
    return Decision(False, f"No policy grants {action} on {resource}", None, len(policies))


def assert_can_perform(actor: Actor, action: str, resource: str, roles: Roles) -> Decision:
    decision = can_perform(actor, action, resource, roles)
    if not decision.allowed:
        raise PermissionDenied(decision.reason, actor, action, resource, matched_policy=decision.matched_policy)
    return decision


def _applies(policy: Policy, action: str, resource: str) -> bool:
    if action not in policy.actions and "*" not in policy.actions:
        return False
    if policy.effect == "allow":
        return any(_covers(pattern, resource) for pattern in policy.resources)
    # A deny errs toward refusing: many servers ignore case and a trailing slash.
    bare = resource.casefold().rstrip("/")
    return any(
        matches(pattern, spelling) or _covers(pattern, spelling)
        for pattern in map(str.casefold, policy.resources)
        for spelling in (bare, bare + "/")
    )


def _covers(pattern: str, resource: str) -> bool:
    if pattern.startswith(("host:*/", "host:*:")) or not (pattern.startswith("host:") and resource.startswith("host:")):
        return matches(pattern, resource)
    # Host and path are matched apart, or `*.example.com/*` would grant `evil.test/x.example.com/`.
    host_pattern, slash, path_pattern = pattern[5:].partition("/")
    host, _, path = resource[5:].partition("/")
    host_pattern = host_pattern.lower()
    on_host = matches(host_pattern, host) or matches(host_pattern, _PORT.sub("", host))
    return on_host and (not slash or matches(path_pattern, path))
