"""A Starlette route over the path as it came. Starlette's own see it decoded, where %2F has become a separator."""

import re
from collections.abc import Callable, Collection, Coroutine
from typing import Any

from starlette.datastructures import URLPath
from starlette.routing import BaseRoute, Match, NoMatchFound
from starlette.types import Receive, Scope, Send

from gateway.pipeline.downstream import raw_route_path

ANY_METHOD = "*"

Endpoint = Callable[[Scope, Receive, Send], Coroutine[Any, Any, None]]


class RawPathRoute(BaseRoute):
    def __init__(self, methods: Collection[str], pattern: str, endpoint: Endpoint) -> None:
        """The pattern's named groups become the scope's `path_params`."""
        self._methods = None if ANY_METHOD in methods else methods
        self._pattern = re.compile(pattern)
        self._endpoint = endpoint

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        takes_method = scope["type"] == "http" and (self._methods is None or scope["method"] in self._methods)
        if takes_method and (match := self._pattern.fullmatch(raw_route_path(scope))):
            return Match.FULL, {"path_params": match.groupdict()}
        return Match.NONE, {}

    def url_path_for(self, name: str, /, **path_params: Any) -> URLPath:
        raise NoMatchFound(name, path_params)

    def handle(self, scope: Scope, receive: Receive, send: Send) -> Coroutine[Any, Any, None]:
        """Not a coroutine itself: a call goes through every frame above it each time that it wakes."""
        return self._endpoint(scope, receive, send)
