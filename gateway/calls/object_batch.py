"""Starts a batch, once all that it could cost is held."""

from collections.abc import Sequence

import msgspec

from gateway.billing.holds import Hold, Quote
from gateway.billing.rates import marked_up
from gateway.calls.accounts import Account
from gateway.calls.batch_requests import BatchRequests, items_of, provider_of_first, reason_for, sample_cost
from gateway.calls.deferred import Plan, check_room, markup_for, noting_hold, operation_of, stored_hold
from gateway.calls.model_targets import check_priced, priced_for
from gateway.calls.object import ObjectCall
from gateway.calls.ownership import Maker
from gateway.calls.provider_choice import chosen, serving
from gateway.dialects.apis import Api
from gateway.errors import AgentError, Code
from gateway.errors.error import changed
from gateway.formats.json_body import Fields, invalid
from gateway.identity.principal import Principal
from gateway.pipeline.handler import Deferred, Reply
from gateway.rules.providers import Provider
from gateway.store.records import Binding
from gateway.upstream.plan import Target

_UNAFFORDABLE = (Code.INSUFFICIENT_CREDITS, Code.BUDGET_EXCEEDED)
_AFFORD_HINT = "Give each request an output limit, send fewer, or ask for more credit. A batch holds its worst case."


class StartBatch(ObjectCall):
    _plan: Plan  # once prepared

    @property
    def _is_inline(self) -> bool:
        return self._operation.api is Api.ANTHROPIC_BATCHES

    @property
    def _batch(self) -> Fields:
        return self._fields or Fields(b"{}")

    async def prepare(self, principal: Principal) -> Sequence[Target[Account]] | Reply:
        await check_room(self._store.stored_holds, principal.org)
        self._plan = await (self._checked_requests(principal) if self._is_inline else self._plan_of_file(principal))
        self.end_user = self._plan.end_user
        self.requested_model = next(iter(self._plan.models))
        return await super().prepare(principal)

    def quote(self, target: Target[Account]) -> Quote:
        return Quote(marked_up(self._plan.worst, markup_for(self.call, target.owner), to=1))

    def explain(self, error: AgentError) -> AgentError:
        is_ours = error.error_code in _UNAFFORDABLE and not error.rule
        return changed(error, _hint=_AFFORD_HINT) if is_ours else super().explain(error)

    async def _chosen_provider(self) -> Provider:
        if not self._is_inline:
            if not self._claims.own:
                raise invalid("The request has no input_file_id.", "Upload a file with the purpose batch first.")
            return await super()._chosen_provider()
        api = self._operation.api
        providers = serving(self.call, api, self._principal.org)
        first = next(items_of(self._batch), None)
        return provider_of_first(self.call, self._principal, first, "params", providers) or chosen(providers, api)

    def _filtered_body(self) -> bytes:
        """Its requests are filtered one by one."""
        return self._batch.edited({}, without=("requests",) * self._is_inline)

    async def _replace_body(self, body: bytes) -> None:
        requests = self._batch.raw("requests")
        await self._parse(body)
        if self._is_inline:
            await self._parse(self._batch.edited({"requests": requests}))

    def _created(self, made: Binding, maker: Maker, account: Account, hold: Hold | None) -> Binding:
        assert hold is not None
        owner, api = account.keys.owner, self._operation.api
        stored = stored_hold(self.call, self._principal, maker, owner, hold, api, made.id, self._plan)
        self.deferred, self._access = Deferred(stored, [made]), noting_hold(self._access, stored)
        return made

    async def _checked_requests(self, principal: Principal) -> Plan:
        requests = BatchRequests(self.call, principal, self._provider, self.filtering)
        self.call.buffers.hold_request(3 * len(self._batch.edited({})))
        checked = await requests.checked_array(self._batch, self._dialect)
        await self.call.wait_turn()
        self._fields = Fields(self._batch.edited({"requests": checked}))
        self._claims = await self._checked_ids(list(requests.named))
        self._check_claims()
        if requests.would_deny:
            self._access = self._access.granted(requests.would_deny)
        return requests.plan

    async def _plan_of_file(self, principal: Principal) -> Plan:
        """The key that starts it may not be the one that uploaded it, and the rules may have changed."""
        stored = await self._store.objects.plan_of(self._claims.own[0][1])
        if stored is None:
            raise invalid("That file's lines were not checked.", "Upload it with the purpose batch.")
        plan, rules, provider = msgspec.json.decode(stored, type=Plan), self.call.rules, self._provider
        if self.filtering:  # its record names the file's model and user, which this call's filters did not see
            self.filtering.is_clean = False
        if self._batch.get("endpoint", str) != f"/v1/{plan.operation}":
            raise invalid(f"endpoint must be /v1/{plan.operation}, as the file's lines have it.")
        operation, keys = operation_of(plan), provider.keys_for(principal.org)
        for name in (*plan.models, *plan.others):
            model = priced_for(operation, rules.models.at(provider, name), self.call.time)
            try:
                if would_deny := rules.authorise_model(principal, model):
                    self._access = self._access.granted(reason_for(model, would_deny))
            except AgentError as refusal:
                raise changed(refusal, denial=reason_for(model, refusal.denial)) from None
            if not (keys and keys.owner) or principal.budgets():
                check_priced(self.call, [model])
            if sample_cost(model, self.call.time) > plan.sample_costs[name]:  # the hold would be too small
                raise invalid(f"The price of {model.name} has risen since the file was checked.", "Upload it again.")
        return plan
