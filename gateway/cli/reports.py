"""`usage` and `audit`."""

import json
import sys
from collections.abc import AsyncIterator
from typing import Annotated, Literal

import typer

from gateway.admin import reports
from gateway.admin import usage as usage_reports
from gateway.admin.actions import Admin
from gateway.admin.forms import AuditDecision, AuditFilter, CallKind
from gateway.admin.tables import cells
from gateway.cli.common import ConfigOption, CsvOption, JsonOption, OrgFilter, administer, print_csv, show_rows
from gateway.cli.trail import described, finding_summary
from gateway.errors import Code
from gateway.formats.json_body import invalid
from gateway.formats.json_values import Json
from gateway.store.records import Record
from gateway.store.reports import Selection
from gateway.telemetry.audit import find_audit_line

Moment = Annotated[str | None, typer.Option(help="A time ago such as 24h or 7d, or a date or time (UTC).")]

_TABLE_ROWS, _PAGE = 100, 2000
_IN_TABLE = (
    *("time", "request_id", "org", "key_id", "agent", "action", "resource", "decision", "status", "error_code"),
    *("cost_usd", "reason"),
)
_WITH_FINDINGS = ("time", "request_id", "org", "key_id", "agent", "resource", "status", "findings")
_IN_ADMIN_TABLE = ("time", "request_id", "org", "actor", "action", "resource", "changes", "reason")
_SHOWN_AS = {"cost": "cost_usd", "own_key_cost": "own_key_cost_usd", "end_user": "user"}
_IN_CSV = [_SHOWN_AS.get(name, name) for name in Record.__struct_fields__ if name != "debit"]
_NO_RECORD = (
    "No record matches. It may be older than audit_days, or the call may still be running. A call that was refused"
    " for its key or rate may be only in the audit log of the replica that answered it."
)

commands = typer.Typer()


@commands.command()
def usage(
    org: OrgFilter = None,
    since: Moment = None,
    until: Moment = None,
    by: Annotated[
        list[str] | None, typer.Option(help="model (the default), key, day, org, user or tag:NAME. Repeat for more.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """Calls, tokens and cost."""
    _check_format(as_json, as_csv)

    async def report(admin: Admin) -> None:
        asked = await usage_reports.question(admin, by or (), org, since, until)
        rows = await usage_reports.whole(admin, asked)
        show_rows(rows, usage_reports.columns(asked.by), as_json=as_json, as_csv=as_csv)

    administer(config, report)


@commands.command()
def alerts(
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="At most this many.")] = _TABLE_ROWS,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Alerts about budgets and balances, newest first, and whether the webhook took them."""
    rows = administer(config, lambda admin: reports.alerts(admin, limit=limit))
    show_rows(rows, ("time", "status", "attempts", "text"), as_json=as_json)


@commands.command()
def audit(
    org: OrgFilter = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's keys.")] = None,
    key: Annotated[str | None, typer.Option(metavar="ID", help="Only this key.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this end user.")] = None,
    actor: Annotated[str | None, typer.Option(help="Only the changes that this administrator made.")] = None,
    since: Moment = None,
    until: Moment = None,
    decision: AuditDecision | None = None,
    kind: CallKind | None = None,
    code: Annotated[Code | None, typer.Option(metavar="ERROR_CODE", case_sensitive=False)] = None,
    request: Annotated[str | None, typer.Option(metavar="ID", help="Only this request, with its trail.")] = None,
    finding: Annotated[
        str | None, typer.Option(metavar="KIND", help="Only calls in which a filter found this kind, or: any.")
    ] = None,
    by: Annotated[Literal["host"] | None, typer.Option(help="Count the calls to each host.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help=f"Default: {_TABLE_ROWS} in a table, else all.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """Who reached what, newest first. With --decision would_deny --by host, it drafts an allowlist."""
    _check_format(as_json, as_csv)

    async def report(admin: Admin) -> None:
        selection = await reports.select(
            admin, AuditFilter(org, agent, key, kind, decision, code, request, since, until, actor, user, finding)
        )
        if by:
            rows = (await reports.hosts(admin, selection))[:limit]
            show_rows(rows, ("host", "calls", "standing", "first_seen", "last_seen"), as_json=as_json, as_csv=as_csv)
            draft = reports.draft_allowlist(admin.rules.egress, rows)
            if draft and decision == "would_deny" and not (as_json or as_csv):
                print(f"\n# A draft. Agents chose the new hosts, so check each before you allow it.\n{draft}")
        elif as_json or as_csv:
            await (_export_json if as_json else _export_csv)(_pages(admin, selection, limit or sys.maxsize))
        elif selection.request_id:
            found = [row async for page in _pages(admin, selection, 1) for row in page]
            if found:
                print(*described(found[0]), sep="\n")
            else:
                print(_NO_RECORD, file=sys.stderr)
        else:
            most = limit or _TABLE_ROWS
            rows = [row async for page in _pages(admin, selection, most + 1) for row in page]
            if finding:
                rows = [{**row, "findings": "; ".join(map(finding_summary, row["findings"]))} for row in rows]
            usual = _IN_ADMIN_TABLE if kind == "admin" or actor else _IN_TABLE
            show_rows(rows[:most], _WITH_FINDINGS if finding else usual, as_json=False)
            if len(rows) > most:
                print(f"These are the newest {most}. For more, use --limit, --csv or --json.", file=sys.stderr)
            elif not rows and finding and finding.lower() != "any":  # a mistyped kind would read as an all-clear
                print("None of these calls has a finding of that kind. Try --finding any.", file=sys.stderr)

    administer(config, report)


async def _pages(admin: Admin, selection: Selection, left: int) -> AsyncIterator[list[Json]]:
    """An export may be millions of rows, so it is never held whole."""
    after = ""
    while left and (page := await reports.audit(admin, selection, after, min(left, _PAGE))):
        yield page
        after, left = page[-1]["request_id"], left - len(page)
    id, path = selection.request_id, admin.rules.loaded.audit_path
    # A call that was refused before admission may have a line and no row.
    if not after and id and path and selection == Selection(request_id=id) and (line := find_audit_line(path, id)):
        yield [line]


async def _export_json(pages: AsyncIterator[list[Json]]) -> None:
    lead = "["
    async for page in pages:
        print(lead, ",\n".join(map(json.dumps, page)), sep="\n", end="")
        lead = ","
    print("[]" if lead == "[" else "\n]")


async def _export_csv(pages: AsyncIterator[list[Json]]) -> None:
    print_csv([_IN_CSV])
    async for page in pages:
        print_csv(cells(page, _IN_CSV))


def _check_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise invalid("Choose one of --json and --csv.")
