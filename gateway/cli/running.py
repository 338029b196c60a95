"""`serve` and `check`."""

import os
from typing import Annotated

import typer

from gateway.cli.common import ConfigOption, JsonOption, show
from gateway.config.load import load
from gateway.config.problems import ConfigError
from gateway.config.references import idle_policies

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
    """Validate the config, without a store."""
    from gateway.upstream.network import NetworkOptions

    try:
        loaded = load(config, os.environ, need_secrets=not no_secrets, need_store=not no_secrets)
        if not no_secrets:
            NetworkOptions.of(loaded, os.environ)
    except ConfigError as error:
        if as_json:
            show({"ok": False, "errors": str(error).splitlines()}, "", as_json)
        raise
    providers = list(loaded.config.providers)
    text = f"{config or 'With no file, the config'} is valid. Providers: {', '.join(providers)}."
    warnings = list(idle_policies(loaded.config))
    text = "\n".join([text, *(f"warning: {warning}" for warning in warnings)])
    show({"ok": True, "config": loaded.digest, "providers": providers, "warnings": warnings}, text, as_json)
