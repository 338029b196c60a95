"""Organisations, keys and credits. Each change is checked against the config, stored with its record, and logged."""

from collections.abc import Callable, Iterable
from dataclasses import asdict

from msgspec import UNSET, structs

from gateway.access.keys import GatewayKey, digest_of, new_secret
from gateway.admin.forms import KeyChanges, KeyForm, read_moment, read_money, read_name, read_text
from gateway.billing.money import MOST_USD, NANO, usd
from gateway.common.clock import Clock
from gateway.common.ids import key_id, request_id
from gateway.config.problems import choose_from
from gateway.config.references import BUILT_IN_ROLES
from gateway.errors import Code
from gateway.errors.error import failure
from gateway.formats.json_body import invalid
from gateway.formats.json_values import Json
from gateway.identity.principal import Principal
from gateway.rules.rulebook import Rulebook
from gateway.store.database import Database, Duplicate, Row, Step
from gateway.store.directory import Directory, changed_key, new_credit, new_key, new_org
from gateway.store.records import Record, timestamp
from gateway.telemetry.logs import audit_line


class Admin:
    def __init__(
        self, database: Database, rules: Rulebook, clock: Clock, via: str, log: Callable[[bytes], None]
    ) -> None:
        """`via` says in the audit how the change was made."""
        self.database = database
        self.rules = rules
        self.clock = clock
        self._directory = Directory(database)
        self._via = via
        self._log = log

    async def create_org(self, name: str) -> Json:
        name = read_name(name)
        try:
            await self._apply(name, "create", f"org:{name}", None, *new_org(name, self.clock.time()))
        except Duplicate:
            raise failure(Code.CONFLICT, f"The organisation {name} already exists.") from None
        return await self.org(name)

    async def orgs(self, after: str = "", limit: int = 1000) -> list[Json]:
        return [_shown_org(row) for row in await self._directory.orgs(after, limit)]

    async def org(self, name: str) -> Json:
        return _shown_org(await self._find_org(name))

    async def add_credits(self, org: str, amount_usd: str, ref: str | None = None, *, remove: bool = False) -> Json:
        """With a `ref` that was used before, nothing changes and `applied` is false."""
        row, amount = await self._find_org(org), read_money(amount_usd, "The amount") * (-1 if remove else 1)
        if amount == 0:
            raise invalid("The amount must be more than zero.")
        if abs(row["balance"] + amount) > MOST_USD * NANO:
            raise invalid(f"A balance cannot pass {MOST_USD} US dollars.")
        org, now = row["name"], self.clock.time()
        ref = read_text(ref or "", "The ref") or request_id(now)
        try:
            await self._apply(
                org, "update", f"credits:{org}", f"{usd(amount)} USD, ref {ref}", *new_credit(org, amount, ref, now)
            )
        except Duplicate:
            return {**await self.org(org), "ref": ref, "applied": False}
        return {**await self.org(org), "ref": ref, "applied": True}

    async def create_key(self, form: KeyForm) -> Json:
        """The only time that the key itself is shown."""
        org, secret = (await self._find_org(form.org))["name"], new_secret()
        settings = {name: value for name, value in structs.asdict(form).items() if name != "org"}
        if not (form.agent or form.roles or form.admin or form.system):
            settings["roles"] = ["default"]
        key = GatewayKey(key_id(), org, created_at=self.clock.time())
        key = structs.replace(key, **self._columns(key, KeyChanges(**settings)))
        await self._apply(
            org, "create", f"key:{key.id}", _summary(structs.asdict(key)), new_key(key, digest_of(secret))
        )
        return {"id": key.id, "key": secret.decode(), **await self.key(key.id)}

    async def keys(self, org: str | None = None, after: str = "", limit: int = 1000) -> list[Json]:
        name = (await self._find_org(org))["name"] if org else None
        return [self._shown_key(key) for key in await self._directory.keys(name, after, limit)]

    async def key(self, id: str) -> Json:
        key = await self.find_key(id)
        limits = {scope.kind: asdict(scope.limit) for scope in self.rules.scopes_of(Principal.of(key))}
        spent = await self._directory.spend(Principal.of(key), self.clock.time())
        return {**self._shown_key(key), "spent_usd": usd(spent), "limits": limits}

    async def update_key(self, id: str, changes: KeyChanges) -> Json:
        key = await self.find_key(id)
        columns = self._columns(key, changes)
        if not columns:
            raise invalid("Nothing to change was given.")
        changed = f"Changed {', '.join(columns)}. {_summary(structs.asdict(structs.replace(key, **columns)))}"
        await self._apply(key.org, "update", f"key:{key.id}", changed, changed_key(key.id, columns))
        return await self.key(key.id)

    async def revoke_key(self, id: str) -> Json:
        key = await self.find_key(id)
        if key.revoked_at is None:
            revocation = changed_key(key.id, {"revoked_at": self.clock.time()})
            await self._apply(key.org, "delete", f"key:{key.id}", None, revocation)
        return await self.key(key.id)

    async def find_key(self, id: str) -> GatewayKey:
        key = await self._directory.key(read_text(id, "A key's id"))
        if key is None:  # not repeated: it may be the key itself
            raise failure(Code.NOT_FOUND, "No key has that id. An id begins key_; `gateway keys list` shows them.")
        return key

    async def _find_org(self, name: str) -> Row:
        name = read_name(name)
        row = await self._directory.org(name)
        if row is None:
            raise failure(Code.NOT_FOUND, f"There is no organisation {name}. To make it: gateway orgs create {name}")
        return row

    def _columns(self, key: GatewayKey, changes: KeyChanges) -> Json:
        given = {name: value for name, value in structs.asdict(changes).items() if value is not UNSET}
        columns: Json = {name: given[name] for name in ("name", "agent", "admin", "system") if name in given}
        if name := given.get("name"):
            columns["name"] = read_text(name, "The name")
        check_agent_and_roles(self.rules, given.get("agent"), given.get("roles", ()))
        if "roles" in given:
            columns["roles"] = tuple(dict.fromkeys(given["roles"]))
        if "context" in given:
            columns["context"] = {read_name(k): read_text(v, f"The value of {k}") for k, v in given["context"].items()}
            declared = {name for each in self.rules.config.agents.values() for name in each.context}
            declared.update(name for tool in self.rules.tools.values() for name in tool.template.context_names)
            # A mistyped pin would leave the real value to the caller.
            if declared and (unknown := [name for name in columns["context"] if name not in declared]):
                raise invalid(f"The config has no context {unknown[0]}; {choose_from(unknown[0], declared)}")
        if "expires" in given:
            now, text = self.clock.time(), given["expires"]
            columns["expires_at"] = None if text is None else read_moment(text, "The expiry", now, 1)
            if text is not None and columns["expires_at"] <= now:
                raise invalid("The expiry is in the past.")
        if "budget_usd" in given:
            text = given["budget_usd"]
            columns |= {"budget": None, "period": None} if text is None else {"budget": read_money(text, "The budget")}
        if "per" in given:
            columns["period"] = given["per"]
            if given["per"] and columns.get("budget", key.budget) is None:
                raise invalid("A period needs a budget.")
        return columns

    def _shown_key(self, key: GatewayKey) -> Json:
        is_valid = key.is_valid(self.clock.time())
        return {
            **{
                name: getattr(key, name)
                for name in ("id", "org", "name", "agent", "roles", "admin", "system", "context")
            },
            "status": "active" if is_valid else "revoked" if key.revoked_at else "expired",
            "budget_usd": None if key.budget is None else usd(key.budget),
            "per": key.period,
            **{name: timestamp(getattr(key, name)) for name in ("created_at", "expires_at", "revoked_at")},
        }

    async def _apply(self, org: str, action: str, resource: str, detail: str | None, *steps: Step) -> None:
        now, digest = self.clock.time(), self.rules.loaded.digest
        record = Record(request_id(now), now, "admin", digest, org, agent=self._via, action=action, resource=resource)
        record.decision, record.reason = "allow", detail and self.rules.redactor.text(detail)
        await self._directory.apply(record, *steps)
        self._log(audit_line(record))


def check_agent_and_roles(rules: Rulebook, agent: str | None, roles: Iterable[str]) -> None:
    agents, known = rules.config.agents, {*rules.roles, *BUILT_IN_ROLES}
    if agent is not None and agent not in agents:
        raise invalid(f"The config has no agent {read_name(agent)}; {choose_from(agent, agents)}")
    for role in roles:
        if role not in known:
            raise invalid(f"The config has no role {read_name(role)}; {choose_from(role, known)}")


def _shown_org(row: Row) -> Json:
    return {
        "name": row["name"],
        "balance_usd": usd(row["balance"]),
        "spent_usd": usd(row["spent"]),
        "created_at": timestamp(row["created_at"]),
    }


def _summary(key: Json) -> str:
    """What a key may do, for the audit."""
    budget = None if key["budget"] is None else f"{usd(key['budget'])} USD"
    powers = {**key, "roles": " ".join(key["roles"]), "budget": budget, "expires_at": timestamp(key["expires_at"])}
    powers["context"] = " ".join(key["context"])  # the names alone: a value may be personal
    named = ("agent", "roles", "admin", "system", "context", "budget", "period", "expires_at")
    return ", ".join(f"{name}: {powers[name]}" for name in named if powers[name])
