"""Which hosts an organisation's calls may leave for."""

from typing import NamedTuple

from gateway.access.allowlist import HostList, HostPattern, parse_pattern
from gateway.access.hosts import Origin
from gateway.config.schema import Config, EgressMode, Host
from gateway.errors import AgentError, Code
from gateway.errors.error import as_denial, failure

_MOST_LISTED = 50


class EgressDecision(NamedTuple):
    pattern: HostPattern | None  # the allowlist entry that covers the host
    would_deny: str | None = None  # in observe mode, why it would have been refused


class _OrgLists(NamedTuple):
    allow: HostList | None
    deny: HostList


class EgressRules:
    def __init__(self, config: Config) -> None:
        self._mode = config.egress.mode
        self._org_modes = {name: org.egress.mode for name, org in config.orgs.items()}
        self._agent_modes = {name: agent.egress.mode for name, agent in config.agents.items()}
        self.allow = HostList(config.egress.allow)
        self._deny = HostList(config.egress.deny)
        self._entries = {parse_pattern(name): entry for name, entry in config.egress.hosts.items()}
        self._with_entries = HostList(config.egress.hosts)
        self._orgs = {
            name: _OrgLists(None if org.egress.allow is None else HostList(org.egress.allow), HostList(org.egress.deny))
            for name, org in config.orgs.items()
        }

    def mode_for(self, org: str, agent: str | None) -> EgressMode:
        """The most specific setting decides: the agent's, the organisation's, and then the top level's."""
        return self._own_mode(org, agent) or self._mode

    def origin_for(self, host: str, port: int | None) -> Origin:
        """A fetch names no scheme. It is https, unless the config has the host only under http."""
        secure, plain = Origin("https", host, port or 443), Origin("http", host, port or 80)
        for hosts in (self.allow, self._with_entries):
            for origin in (secure, plain):
                if hosts.permitting(origin):
                    return origin
        return plain if port == 80 else secure

    def entry_for(self, origin: Origin) -> Host | None:
        """Its entry in `egress.hosts`. An entry stands for one origin, so that its credentials reach no other."""
        for pattern in self._with_entries.naming(origin.host):
            stands_for = pattern.origin if pattern.scheme else self.origin_for(origin.host, pattern.port)
            if (stands_for.scheme, stands_for.port) == (origin.scheme, origin.port):
                return self._entries[pattern]
        return None

    def is_denied(self, origin: Origin, org: str) -> bool:
        """A deny binds every kind of call, in every mode."""
        own = self._orgs.get(org.lower())
        return bool(self._deny.forbidding(origin) or (own and own.deny.forbidding(origin)))

    def check(self, origin: Origin, org: str, agent: str | None = None) -> EgressDecision:
        """For a fetch, tool or MCP call. Raises DOMAIN_NOT_ALLOWED."""
        if self.is_denied(origin, org):
            raise self.refusal(origin, org)
        pattern, own = self.allow.permitting(origin), self._orgs.get(org.lower())
        if own and own.allow and not own.allow.permitting(origin):
            # Only the top level's `observe` lifts an organisation's own list.
            is_lifted = self._mode == "observe" and self._own_mode(org, agent) is None
        elif pattern:
            return EgressDecision(pattern)
        else:
            is_lifted = self.mode_for(org, agent) != "enforce"
        if is_lifted:
            return EgressDecision(pattern, f"{origin.authority} is not on the allowlist")
        raise self.refusal(origin, org)

    def refusal(self, origin: Origin, org: str) -> AgentError:
        own = self._orgs.get(org.lower())
        listed: list[str] = []
        for pattern in own.allow.patterns if own and own.allow else self.allow.patterns:
            if len(listed) == _MOST_LISTED:
                listed.append("and more")
                break
            if self.allow.permitting(pattern.origin) and not self.is_denied(pattern.origin, org):
                listed.append(str(pattern))
        reason = f"Fetch to {origin.authority} is not allowed."
        if self.is_denied(origin, org):  # an allowed domain may well cover it
            place = "egress.deny" if self._deny.forbidding(origin) else f"orgs.{org}.egress.deny"
            reason += f" It is listed in {place}."
        message = f"{reason} Allowed domains: {', '.join(listed) or 'none'}"
        return as_denial(failure(Code.DOMAIN_NOT_ALLOWED, message, host=origin.authority), reason)

    def _own_mode(self, org: str, agent: str | None) -> EgressMode | None:
        return self._agent_modes.get(agent or "") or self._org_modes.get(org.lower())
