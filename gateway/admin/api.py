"""The admin API, as a table. Each endpoint calls what the matching command calls."""

from collections.abc import Awaitable, Callable
from operator import itemgetter
from typing import Any, NamedTuple

from gateway.admin import overview, reports, shapes
from gateway.admin.actions import Admin
from gateway.admin.forms import CreditForm, KeyChanges, KeyForm, OrgForm, read_text
from gateway.admin.shapes import Page
from gateway.formats.json_body import invalid
from gateway.formats.json_values import Json
from gateway.pipeline.services import Services


class Asked(NamedTuple):
    services: Services
    admin: Admin
    path: dict[str, str]
    query: Any
    body: Any


class Endpoint(NamedTuple):
    route: str  # a method and a path
    name: str
    summary: str
    answer: Callable[[Asked], Awaitable[Any]]
    reply: Any
    query: Any = shapes.NoQuery
    body: Any = None
    status: int = 200


async def _page(query: Any, cursor: str, read: Callable[[str, int], Awaitable[list[Json]]]) -> Json:
    return _cut(await read(read_text(query.after, "after"), query.limit + 1), query.limit, cursor)


def _page_of_totals(query: Any, cursor: str, rows: list[Json]) -> Json:
    """In the order of their names: an order by amount would shift between pages while calls go on."""
    return _cut(sorted((row for row in rows if row[cursor] > query.after), key=itemgetter(cursor)), query.limit, cursor)


def _cut(rows: list[Json], limit: int, cursor: str) -> Json:
    return {"data": rows[:limit], "next": rows[limit - 1][cursor] if len(rows) > limit else None}


async def _keys(asked: Asked) -> Json:
    return await _page(asked.query, "id", lambda after, limit: asked.admin.keys(asked.query.org, after, limit))


async def _credits(asked: Asked) -> Json:
    admin, query = asked.admin, asked.query
    return await _page(query, "id", lambda after, limit: reports.credits(admin, query.org, after, limit))


async def _change_credits(asked: Asked) -> Json:
    form = asked.body
    return await asked.admin.add_credits(form.org, form.amount_usd, form.ref, remove=form.remove)


async def _usage(asked: Asked) -> Json:
    query = asked.query
    return _page_of_totals(query, query.by, await reports.usage(asked.admin, query.by, query.org, query.since))


async def _audit(asked: Asked) -> Json:
    admin, selection = asked.admin, await reports.select(asked.admin, asked.query)
    return await _page(asked.query, "request_id", lambda after, limit: reports.audit(admin, selection, after, limit))


async def _hosts(asked: Asked) -> Json:
    selection = await reports.select(asked.admin, asked.query)
    return _page_of_totals(asked.query, "host", await reports.hosts(asked.admin, selection))


async def _overview(asked: Asked) -> Json:
    org = await reports.known_org(asked.admin, asked.query.org)
    return await overview.overview(asked.services, asked.query.period, org)


async def _trouble(asked: Asked) -> list[Json]:
    query, org = asked.query, await reports.known_org(asked.admin, asked.query.org)
    id = read_text(query.request_id or "", "request_id")
    if id and not id.startswith("req_"):
        raise invalid("A request id begins req_. It is in the reply's x-request-id header.")
    return await overview.trouble(asked.services, query.period, org, query.error_code and query.error_code.value, id)


# fmt: off
ENDPOINTS = (
    Endpoint("GET /admin/orgs", "listOrgs", "Organisations, by name.",
             lambda asked: _page(asked.query, "name", asked.admin.orgs), Page[shapes.Org], shapes.Paging),
    Endpoint("POST /admin/orgs", "createOrg", "Make an organisation, with no credit.",
             lambda asked: asked.admin.create_org(asked.body.name), shapes.Org, body=OrgForm, status=201),
    Endpoint("GET /admin/orgs/{name}", "getOrg", "An organisation, with its balance.",
             lambda asked: asked.admin.org(asked.path["name"]), shapes.Org),
    Endpoint("GET /admin/keys", "listKeys", "Keys, by id, without their secrets.",
             _keys, Page[shapes.Key], shapes.KeysQuery),
    Endpoint("POST /admin/keys", "createKey", "Make a key. Only this reply holds its secret.",
             lambda asked: asked.admin.create_key(asked.body), shapes.NewKey, body=KeyForm, status=201),
    Endpoint("GET /admin/keys/{id}", "getKey", "A key, with its spend and limits.",
             lambda asked: asked.admin.key(asked.path["id"]), shapes.KeyDetails),
    Endpoint("PATCH /admin/keys/{id}", "updateKey", "Change a key. What is left out stays; null removes a setting.",
             lambda asked: asked.admin.update_key(asked.path["id"], asked.body), shapes.KeyDetails, body=KeyChanges),
    Endpoint("DELETE /admin/keys/{id}", "revokeKey", "End a key for good.",
             lambda asked: asked.admin.revoke_key(asked.path["id"]), shapes.KeyDetails),
    Endpoint("GET /admin/credits", "listCredits", "Credit added to an organisation or taken back, newest first.",
             _credits, Page[shapes.CreditEntry], shapes.CreditsQuery),
    Endpoint("POST /admin/credits", "changeCredits", "Add credit, or take it back.",
             _change_credits, shapes.CreditChange, body=CreditForm),
    Endpoint("GET /admin/usage", "listUsage", "Calls, tokens and cost, in the order of what they are grouped by.",
             _usage, Page[shapes.Usage], shapes.UsageQuery),
    Endpoint("GET /admin/audit", "listAudit", "Stored calls and administrators' changes, newest first.",
             _audit, Page[shapes.AuditRecord], shapes.AuditQuery),
    Endpoint("GET /admin/audit/hosts", "listHosts", "Stored calls, counted by host.",
             _hosts, Page[shapes.Host], shapes.AuditQuery),
    Endpoint("GET /admin/overview", "getOverview", "The dashboard's figures. Their shape follows the dashboard.",
             _overview, dict[str, Any], shapes.OverviewQuery),
    Endpoint("GET /admin/trouble", "listTrouble", "The latest 50 failures and denials, or the call with a request id.",
             _trouble, list[shapes.AuditRecord], shapes.TroubleQuery),
)
# fmt: on
