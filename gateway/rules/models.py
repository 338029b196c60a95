"""From the model that a request names to the providers that serve it."""

from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from gateway.access.hosts import Origin, origin_of
from gateway.access.redaction import Redactor
from gateway.billing.prices import Override, Price, PriceList
from gateway.billing.rates import Tariff, make_rates, per_unit
from gateway.common.bounded import BoundedMap
from gateway.common.patterns import matches
from gateway.config.load import Loaded
from gateway.config.presets import PRESETS, Preset
from gateway.config.references import base_url_of, preset_of
from gateway.config.schema import Config, Pace, TokenPrice
from gateway.config.secrets import reveal
from gateway.errors import Code
from gateway.errors.error import failure

_FREE = TokenPrice(input=Decimal(0), output=Decimal(0))


class Keys(NamedTuple):
    """The provider keys that serve one organisation. A provider that needs none has one empty key."""

    secrets: tuple[str, ...]
    owner: str | None  # the organisation, if they are its own
    redactor: Redactor


class Provider:
    def __init__(self, name: str, config: Config, all_secrets: Collection[str]) -> None:
        settings = config.providers[name]
        self.name = name
        self.preset: Preset = preset_of(name, config)
        self.is_sandbox = self.preset is PRESETS["sandbox"]
        base_url = base_url_of(name, config) or ""
        self.origin: Origin = origin_of(base_url)
        dialects = settings.dialects or self.preset.dialects
        self.urls = {dialect: base_url + self.preset.dialects.get(dialect, "") for dialect in dialects}
        self.headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        self.pace: Pace | None = settings.pace
        self.deployments = settings.deployments
        self.named_models = [*settings.deployments, *(model for model in settings.prices if "*" not in model)]
        # "*" prices every model, but claims none: a mistyped name must not send a prompt somewhere unexpected.
        self.claims = [*(pattern for pattern in settings.prices if pattern.strip("*")), *self.preset.claims]

        overrides = {"*": Override(_tariff(_FREE))} if self.is_sandbox else {}
        for pattern, price in settings.prices.items():
            overrides[pattern] = Override(_tariff(price), price.context_window, price.max_output)
        unpriced = config.billing.unpriced
        self.prices = PriceList(overrides, self.preset.price_source, _tariff(unpriced) if unpriced else None)

        sent = " ".join([base_url, *self.headers.values()])
        also_sent = [secret for secret in all_secrets if secret in sent]

        def keys(secrets: list[str], owner: str | None) -> Keys:
            return Keys(tuple(secrets) or ("",), owner, Redactor([*secrets, *also_sent]))

        self._own_keys = {
            org: keys(reveal(rules.provider_keys[name]), org)
            for org, rules in config.orgs.items()
            if name in rules.provider_keys
        }
        needs_key = self.preset.key_variables and not settings.base_url
        self._platform_keys = keys(reveal(settings.api_keys), None) if settings.api_keys or not needs_key else None

    def keys_for(self, org: str) -> Keys | None:
        return self._own_keys.get(org.lower()) or self._platform_keys


@dataclass(frozen=True, slots=True)
class Route:
    provider: Provider
    model: str
    price: Price
    name: str  # provider/model
    label: str  # for metrics: never a name that a caller made up


class Models:
    def __init__(self, loaded: Loaded) -> None:
        config = loaded.config
        self.providers = {name: Provider(name, config, loaded.secrets) for name in config.providers}
        self._aliases = config.models
        self._configured = {"sandbox/echo", *(target for targets in config.models.values() for target in targets)}
        self._configured.update(f"{p.name}/{model}" for p in self.providers.values() for model in p.named_models)
        self._resolved: BoundedMap[str, tuple[Route, ...]] = BoundedMap(4096)

    def resolve(self, name: str) -> tuple[Route, ...]:
        """The targets of an alias, `provider/model` or a claimed name, in fallback order."""
        return self._resolved.get(name) or self._resolved.put(
            name, tuple(map(self._route, self._aliases.get(name) or [self._qualified(name)]))
        )

    def listed(self) -> dict[str, list[str]]:
        """The names worth offering, each with its targets."""
        public = (
            f"{provider.name}/{model}"
            for provider in self.providers.values()
            if provider.preset.base_url  # Azure serves deployments, not its whole catalogue
            for model in provider.prices.public_names()
        )
        return {**{name: [name] for name in sorted({*self._configured, *public})}, **self._aliases}

    def _qualified(self, name: str) -> str:
        prefix, _, model = name.partition("/")
        if model and prefix in self.providers:
            return name
        providers = self.providers.values()
        claimants = [provider for provider in providers if name in provider.named_models] or [
            provider for provider in providers if any(matches(pattern, name) for pattern in provider.claims)
        ]
        if not claimants:
            hint = "Write it as provider/model, or choose a name from GET /v1/models."
            raise failure(Code.MODEL_NOT_FOUND, f"No provider here serves the model {name}.", hint=hint)
        # `openai` itself comes before another provider with the same preset.
        chosen = min(claimants, key=lambda provider: provider.name not in PRESETS)
        return f"{chosen.name}/{name}"

    def _route(self, target: str) -> Route:
        prefix, _, model = target.partition("/")
        provider = self.providers[prefix]
        model = model.removeprefix(provider.preset.optional_prefix)  # or one model would have two names
        target = f"{prefix}/{model}"
        price = provider.prices.of(model, provider.deployments.get(model, model))
        label = model if target in self._configured else price.public_name or "other"
        return Route(provider, model, price, target, label)


def _tariff(price: TokenPrice) -> Tariff:
    cache = {"cache_read": price.cache_read, "cache_write": price.cache_write}
    special = {name: per_unit(usd) for name, usd in cache.items() if usd is not None}
    return Tariff([(0, make_rates(per_unit(price.input), per_unit(price.output), **special))])
