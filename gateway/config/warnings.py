"""What a valid config may not mean. `check` prints these, and a server logs them for each config that it loads."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from gateway.config.problems import suggest
from gateway.config.profiles import profile_of
from gateway.config.references import unknown_resource
from gateway.config.schema import Config, filter_sections
from gateway.filters.matches import strictest

_OBSERVE = (
    "observe lifts the allowlist{also} and every model, tool, MCP and host grant, so only denies bind {whom};"
    " to learn hosts and keep model, tool and MCP grants, use observe_hosts"
)
_SHORTEST_TOKEN = 16
_MOST_SUGGESTIONS = 20  # each is a search through every name


def config_warnings(config: Config) -> list[str]:
    """Those that need no store."""
    checks = (_idle_policies, _lifted_grants, _milder_filters, _unfiltered_tunnels, _short_tokens, _odd_charges)
    return [warning for check in checks for warning in check(config)]


def named_orgs(config: Config) -> dict[str, list[str]]:
    """Each organisation that the config names, in lower case, with the places that name it."""
    places = {name: [f"orgs.{name}"] for name in config.orgs}
    for place, upstream in config.upstreams():
        for org in upstream.orgs or ():
            if org != "*":
                places.setdefault(org.lower(), []).append(f"{place}.orgs")
    for index, entry in enumerate(config.identity):
        places.setdefault(entry.org.lower(), []).append(f"identity[{index}].org")
    return places


def unknown_orgs(named: Mapping[str, list[str]], existing: Iterable[str]) -> list[str]:
    known = {name.lower() for name in existing}
    return [name for name in named if name not in known]


def unknown_org_warnings(named: Mapping[str, list[str]], existing: Collection[str]) -> list[str]:
    """Not errors, since rules may rightly be written before their organisation is made."""
    warnings: list[str] = []
    for name in unknown_orgs(named, existing):
        near = suggest(name, existing) if len(warnings) < _MOST_SUGGESTIONS else None
        fix = f"did you mean {near}?" if near else f"to make it: gateway orgs create {name}"
        warnings.append(f"{', '.join(named[name])}: there is no organisation {name}, so this applies to no one; {fix}")
    return warnings


def _idle_policies(config: Config) -> Iterator[str]:
    """Not errors, since a deny may rightly outlive its tool; but a mistyped one would look as if it worked."""
    for role, policies in config.roles.items():
        for policy in policies:
            problems = filter(None, (unknown_resource(config, resource) for resource in policy.resources))
            yield from (f"the policy {policy.id} of the role {role}: {problem}" for problem in problems)


def _milder_filters(config: Config) -> Iterator[str]:
    general = config.filters.secrets or "off"
    for place, filters in filter_sections(config).items():
        if filters.secrets and strictest(filters.secrets, general) != filters.secrets:
            yield f"{place}.secrets: {filters.secrets} has no effect, since it can only be stricter than {general}"


def _unfiltered_tunnels(config: Config) -> Iterator[str]:
    if config.proxy.listen and any(filters.is_on for filters in filter_sections(config).values()):
        yield "proxy.listen: filters cannot see into tunnels, so HTTPS through the forward proxy is not scanned"


def _short_tokens(config: Config) -> Iterator[str]:
    named = {f"ops.tokens.{name}.token": entry.token for name, entry in config.ops.tokens.items()}
    for place, token in {"ops.token": config.ops.token, **named}.items():
        if token and len(token.get_secret_value()) < _SHORTEST_TOKEN:
            yield f"{place}: under {_SHORTEST_TOKEN} characters, it could be guessed; to make one: openssl rand -hex 16"


def _odd_charges(config: Config) -> Iterator[str]:
    if (markup := config.billing.markup) > 1:
        yield f"billing.markup: this adds {markup:,.0%} to each price; it is a share, so 0.1 adds 10%"
    for name, provider in config.providers.items():
        is_asked = any(quirks.priced_as for quirks in (provider, *provider.models.values()))
        if is_asked and not profile_of(name, config).price_source:
            yield f"providers.{name}: priced_as has no effect, since this provider has no public prices; set prices"


def _lifted_grants(config: Config) -> Iterator[str]:
    if config.egress.mode == "observe":
        yield "egress.mode: " + _OBSERVE.format(also=", each organisation's own allow", whom="a key")
    for section, entries in (("orgs", config.orgs), ("agents", config.agents)):
        for name, entry in entries.items():
            if entry.egress.mode == "observe":
                yield f"{section}.{name}.egress.mode: " + _OBSERVE.format(also="", whom=f"the keys of {name}")
