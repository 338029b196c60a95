"""`${NAME}` and `${file:PATH}` in the config's strings."""

import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gateway.config.problems import KeyPath, Problem

_REFERENCE = re.compile(r"\$(\$?)\{([^{}]*)\}")
_NEEDED_WITHOUT_SECRETS = (
    "api_keys",
    "provider_keys",
    "headers",
    "oauth",
    "tools",
    "mcp",
    "providers",
    "models",
    "traces",
)
_OPS_IDENTITIES = (("ops", "token"), ("ops", "tokens"), ("ops", "oidc"))
_LEFT_OUT = object()


class Expansion:
    """One pass over the parsed file, which yields plain data and notes what was read."""

    def __init__(self, environment: Mapping[str, str], folder: Path, *, lenient: bool, need_store: bool) -> None:
        self._environment = environment
        self._folder = folder
        self._lenient = lenient
        self._need_store = need_store
        self.problems: list[Problem] = []
        self.values: set[str] = set()
        self.files: set[Path] = set()
        self.has_unreadable_file = False

    def expand(self, node: Any, place: KeyPath = ()) -> Any:
        if isinstance(node, dict):
            items = ((key, self.expand(item, (*place, key))) for key, item in node.items())
            return {key: item for key, item in items if item is not _LEFT_OUT}
        if isinstance(node, list):
            expanded = (self.expand(item, (*place, index)) for index, item in enumerate(node))
            return [item for item in expanded if item is not _LEFT_OUT]
        if not isinstance(node, str):
            return node
        try:
            return _REFERENCE.sub(self._read, node)
        except LookupError as missing:
            if self._lenient and place and not (self._need_store and place == ("store",)):
                is_identity = place[0] == "identity" or place[:2] in _OPS_IDENTITIES
                return _identity_stand_in(place) if is_identity else _stand_in(node, place)
            self.problems.append(Problem(place, missing.args[0]))
            return _LEFT_OUT

    def _read(self, reference: re.Match[str]) -> str:
        escaped, name = reference[1], reference[2].strip()
        if escaped:
            return reference[0][1:]
        if name.startswith("file:"):
            path = self._folder / name.removeprefix("file:").strip()
            self.files.add(path)
            try:
                value = path.read_text("utf-8-sig").strip()
            except OSError as error:
                self.has_unreadable_file = True
                raise LookupError(
                    f"cannot read {path}: {error.strerror}; check that it exists and is readable"
                ) from None
            except ValueError:
                raise LookupError(f"cannot read {path} as UTF-8 text; save it as UTF-8") from None
        else:
            value = self._environment.get(name, "").strip()
        if not value:
            raise LookupError(f"{name} is not set or is empty; set it, or remove ${{{name}}}")
        self.values.add(value)
        return value


def _identity_stand_in(place: KeyPath) -> Any:
    """Tokens and entries must differ from each other, and tokens be long. So must what takes their place."""
    if place[-1] in ("issuer", "jwks_url"):
        return "https://unset.invalid"
    if place[-1] in ("budget", "session_lifetime"):
        return 60
    if place[-1] == "role":
        return "viewer"
    if "claims" not in place and place[0] == "identity" and not {"agent", "per", "roles"}.isdisjoint(place):
        return _LEFT_OUT
    return "unset" if place[-1] == "jwks_token" else f"unset-{zlib.crc32(repr(place).encode()):010}"


def _stand_in(text: str, place: KeyPath) -> Any:
    """What takes the place of a value that cannot be read, when the caller has no need of secrets."""
    if place[-1] in ("url", "base_url", "endpoint", "token_url", "sts_url", "authority"):
        return _REFERENCE.sub("unset", text) if re.match(r"https?://[^/$]+/", text) else "https://unset.invalid"
    if "resource_prefixes" in place:
        return "s3://unset"
    is_number = "prices" in place or "pace" in place or place[-1] == "price"
    if any(part in _NEEDED_WITHOUT_SECRETS for part in place):
        return 1 if is_number else _REFERENCE.sub("unset", text)
    return _LEFT_OUT
