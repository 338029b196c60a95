"""`serve`, `check` and `schema`."""

import asyncio
import json
import os
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.common import ConfigOption, JsonOption, show
from gateway.config.load import load
from gateway.config.problems import ConfigError
from gateway.config.warnings import config_warnings, named_orgs, unknown_org_warnings
from gateway.credentials.readiness import check_sign_ins
from gateway.store.database import StoreError
from gateway.store.opening import read_org_names

commands = typer.Typer()


@commands.command()
def serve(config: ConfigOption = None) -> None:
    """Run the gateway. With no config, it serves the sandbox and each provider whose usual key variable is set."""
    from gateway.server import main  # the other commands start faster without it

    main.serve(config)


@commands.command()
def check(
    config: ConfigOption = None,
    no_secrets: Annotated[
        bool, typer.Option("--no-secrets", help="Let variables and secret files be missing.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Validate the config. It needs no store, but looks up organisations' names in one that it can reach."""
    from gateway.server.tls import server_context
    from gateway.upstream.network import NetworkOptions

    try:
        loaded = load(config, os.environ, need_secrets=not no_secrets, need_store=not no_secrets)
        check_sign_ins(loaded, need_secrets=not no_secrets)
        if not no_secrets:
            NetworkOptions.of(loaded, os.environ)
            server_context(loaded)
    except ConfigError as error:
        if as_json:
            show({"ok": False, "errors": str(error).splitlines()}, "", as_json)
        raise
    providers = list(loaded.config.providers)
    text = f"{config or 'With no file, the config'} is valid. Providers: {', '.join(providers)}."
    warnings = config_warnings(loaded.config)
    if not no_secrets and loaded.audit_path and not loaded.audit_path.parent.is_dir():
        warnings.append(
            f"audit: there is no folder {loaded.audit_path.parent}, and the server will not start without it"
        )
    if named := named_orgs(loaded.config):
        existing = _org_names(config)
        if existing is None:
            text += " The names of organisations were not checked, since no store could be read."
        else:
            warnings += unknown_org_warnings(named, existing)
    text = "\n".join([text, *(f"warning: {warning}" for warning in warnings)])
    show({"ok": True, "config": loaded.digest, "providers": providers, "warnings": warnings}, text, as_json)


@commands.command()
def schema() -> None:
    """Print a JSON Schema of the config file, for completion in editors."""
    from gateway.config.json_schema import json_schema

    print(json.dumps(json_schema(), indent=2))


def _org_names(config: Path | None) -> list[str] | None:
    try:
        # Loaded again: with --no-secrets, a store whose variable is missing would be taken for the default one.
        loaded = load(config, os.environ, need_secrets=False)
        return asyncio.run(read_org_names(loaded.config.store, loaded.folder))
    except (ConfigError, StoreError):
        return None
