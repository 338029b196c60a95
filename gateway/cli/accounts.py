"""`orgs`, `keys` and `credits`."""

import sys
from typing import Annotated, Any, Literal

import typer

from gateway.admin.actions import Admin
from gateway.admin.forms import KeyChanges, KeyForm, OrgChanges, Period, read_grace
from gateway.billing.attribution import read_tags
from gateway.cli.common import ConfigOption, JsonOption, OrgFilter, administer, every_page, show, show_rows
from gateway.formats.json_body import invalid
from gateway.formats.json_values import Json

orgs = typer.Typer(name="orgs", help="Organisations: who pays, and whose limits apply.", no_args_is_help=True)
keys = typer.Typer(name="keys", help="The keys that agents call with.", no_args_is_help=True)
credits = typer.Typer(name="credits", help="Prepaid credit.", no_args_is_help=True)

Name = Annotated[str | None, typer.Option(help="A label for people.")]
Agent = Annotated[str | None, typer.Option(help="An agent from the config.")]
Roles = Annotated[list[str] | None, typer.Option("--role", help="A role from the config. Repeat for more.")]
Context = Annotated[list[str] | None, typer.Option(metavar="K=V", help="Pin a thread context value. Repeat for more.")]
Expires = Annotated[str | None, typer.Option(help="A duration such as 30d, or a date (UTC).")]
Budget = Annotated[str | None, typer.Option(metavar="USD", help="The most that the key may spend.")]
OrgBudget = Annotated[str | None, typer.Option(metavar="USD", help="The most that all its keys together may spend.")]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="K=V", help="Pin a tag on its calls. Repeat for more.")
]
Amount = Annotated[str, typer.Argument(metavar="USD")]
Ref = Annotated[str | None, typer.Option(help="Your own id for this change. Repeating it changes nothing.")]
_PER = "Renew the budget each UTC day or month."
_TAKES_NEGATIVE = {"ignore_unknown_options": True}  # so that -5 is refused as an amount, not as an option


@orgs.command("create")
def create_org(
    name: str,
    budget: OrgBudget = None,
    per: Annotated[Period | None, typer.Option(help=_PER)] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make an organisation, with no credit."""

    async def create(admin: Admin) -> None:
        org = await admin.create_org(name, budget, per)
        text = f"Made {org['name']}."
        if admin.rules.config.billing.mode == "prepaid":
            text += f" To give it credit: gateway credits add {org['name']} 20"
        show(org, text, as_json)

    administer(config, create, create_store=True)


@orgs.command("update")
def update_org(
    name: str,
    budget: OrgBudget = None,
    per: Annotated[Literal["day", "month", "none"] | None, typer.Option(help=_PER)] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change an organisation's budget. What is not given stays; the value `none` removes a setting."""
    org = administer(config, lambda admin: admin.update_org(name, OrgChanges(**_given(budget_usd=budget, per=per))))
    show(org, _org_budget(org) or f"{org['name']} has no budget.", as_json)


@orgs.command("list")
def list_orgs(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the organisations with their balances."""
    rows = administer(config, lambda admin: every_page(admin.orgs, "name"))
    show_rows(
        rows,
        ("name", "balance_usd", "spent_usd", "created_at", "budget_usd", "per", "budget_spent_usd"),
        as_json=as_json,
    )


@keys.command("create")
def create_key(
    org: Annotated[str, typer.Option()],
    name: Name = None,
    agent: Agent = None,
    roles: Roles = None,
    is_admin: Annotated[bool, typer.Option("--admin", help="Pass every policy, but not the allowlist.")] = False,
    system: Annotated[bool, typer.Option("--system", help="With no roles, be judged by the role system.")] = False,
    context: Context = None,
    expires: Expires = None,
    budget: Budget = None,
    per: Annotated[Period | None, typer.Option(help=_PER)] = None,
    tags: Tags = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a key and print it, this once."""
    form = KeyForm(org, name, agent, roles or [], is_admin, system, _pairs(context or []), expires, budget, per)
    form.tags = read_tags(",".join(tags or ()))
    key = administer(config, lambda admin: admin.create_key(form))
    show(key, f"{key['key']}\n\nOnly its digest is stored, so copy it now.\n{_described(key)}", as_json)


@keys.command("list")
def list_keys(org: OrgFilter = None, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the keys, without their secrets."""
    rows = administer(config, lambda admin: every_page(lambda after: admin.keys(org, after), "id"))
    columns = ("id", "org", "name", "status", "agent", "roles", "admin", "budget_usd", "per", "expires_at", "tags")
    show_rows(rows, columns, as_json=as_json)


@keys.command("show")
def show_key(id: str, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show a key's settings, and what it has spent in its budget's period."""
    key = administer(config, lambda admin: admin.key(id))
    show(key, f"{_described(key)}\nIt is {key['status']}, and has spent ${key['spent_usd']}.", as_json)


@keys.command("update")
def update_key(
    id: str,
    name: Name = None,
    agent: Agent = None,
    roles: Roles = None,
    is_admin: Annotated[bool | None, typer.Option("--admin/--no-admin")] = None,
    system: Annotated[bool | None, typer.Option("--system/--no-system")] = None,
    context: Context = None,
    expires: Expires = None,
    budget: Budget = None,
    per: Annotated[Literal["day", "month", "none"] | None, typer.Option(help=_PER)] = None,
    tags: Tags = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change a key. What is not given stays; the value `none` removes a setting."""
    given = _given(name=name, agent=agent, expires=expires, budget_usd=budget, per=per)
    given |= {field: flag for field, flag in (("admin", is_admin), ("system", system)) if flag is not None}
    if roles:
        given["roles"] = [] if roles == ["none"] else roles
    if context:
        given["context"] = {} if context == ["none"] else _pairs(context)
    if tags:
        given["tags"] = {} if tags == ["none"] else read_tags(",".join(tags))
    key = administer(config, lambda admin: admin.update_key(id, KeyChanges(**given)))
    show(key, _described(key), as_json)
    if agent and not roles and key["agent"] and "default" in key["roles"]:
        print("warning: the key keeps the role default beside its agent's; to drop it: --role none", file=sys.stderr)


@keys.command("rotate")
def rotate_key(
    id: str,
    grace: Annotated[
        str | None, typer.Option(help="How long the old secret works, such as 24h. Default: not at all.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give a key a new secret and print it, this once. Its id, budget and history stay."""
    key = administer(config, lambda admin: admin.rotate_key(id, grace))
    old = f"works for {grace.strip()} more" if grace and read_grace(grace) else "is refused within 2 seconds"
    show(key, f"{key['key']}\n\nOnly its digest is stored, so copy it now. The old secret {old}.", as_json)


@keys.command("revoke")
def revoke_key(id: str, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """End a key for good."""
    key = administer(config, lambda admin: admin.revoke_key(id))
    show(key, f"Revoked {key['id']}. Running gateways refuse it within 2 seconds.", as_json)


@credits.command("add", context_settings=_TAKES_NEGATIVE)
def add_credits(
    org: str, amount: Amount, ref: Ref = None, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Add credit."""
    _show_credits(administer(config, lambda admin: admin.add_credits(org, amount, ref)), as_json)


@credits.command("remove", context_settings=_TAKES_NEGATIVE)
def remove_credits(
    org: str, amount: Amount, ref: Ref = None, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Take credit back, to refund it or to correct a mistake."""
    _show_credits(administer(config, lambda admin: admin.add_credits(org, amount, ref, remove=True)), as_json)


@credits.command("show")
def show_credits(org: str, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """The balance, and all that was spent."""
    _show_credits(administer(config, lambda admin: admin.org(org)), as_json)


def _show_credits(org: Json, as_json: bool) -> None:
    note = "" if org.get("applied", True) else "That ref was used before, so nothing changed.\n"
    balance = f"${org['balance_usd']}".replace("$-", "-$")
    text = f"{note}{org['name']} has {balance} and has spent ${org['spent_usd']}.\n{_org_budget(org)}"
    show(org, text.strip(), as_json)


def _org_budget(org: Json) -> str:
    budget = _budget(org)
    return f"The budget of {org['name']} is {budget}, of which ${org['budget_spent_usd']} is spent." if budget else ""


def _budget(owner: Json) -> str | None:
    return (
        f"${owner['budget_usd']} {'a ' + owner['per'] if owner['per'] else 'in all'}" if owner["budget_usd"] else None
    )


def _given(**options: str | None) -> dict[str, Any]:
    return {field: None if value == "none" else value for field, value in options.items() if value}


def _pairs(pairs: list[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise invalid("Write --context as NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


def _described(key: Json) -> str:
    flags = [flag for flag in ("admin", "system") if key[flag]]
    facts = {
        "id": key["id"],
        "org": key["org"],
        "agent": key["agent"],
        "roles": ", ".join([*key["roles"], *flags]),
        "context": ", ".join(f"{name}={value}" for name, value in key["context"].items()),
        "expires": key["expires_at"],
        "tags": ", ".join(f"{name}={value}" for name, value in key["tags"].items()),
        "budget": _budget(key),
    }
    for scope, limit in key["limits"].items():
        parts = [f"{limit['per_minute']:.15g} calls a minute", f"burst {limit['burst']}"]
        parts += [
            f"{limit[name]} {name.replace('_', ' ')}" for name in ("tokens_per_minute", "concurrent") if limit[name]
        ]
        facts[f"{scope} limit"] = ", ".join(parts)
    return "\n".join(f"  {name:<10} {value}" for name, value in facts.items() if value)
