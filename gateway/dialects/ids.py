"""Where a request names what a provider has stored, and which kinds of stored object a reply can make."""

from collections.abc import Callable, Iterator
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec import Raw

from gateway.common.slices import Steps
from gateway.formats.json_body import LONGEST_STRING, Fields, invalid
from gateway.formats.json_paths import has_escaped_letter, may_hold
from gateway.formats.json_spans import Child, batches

_MOST_IDS = 20_000
_LONGEST_SEARCHED = 2**13
_SELDOM_NESTED = "tools"
_ANY = {b""}  # as words to seek
_RAW_ITEMS = msgspec.json.Decoder(list[Raw]).decode


class Kind(StrEnum):
    """What can be made through the gateway, and so has an owner. The store keeps these values."""

    RESPONSE = "response"
    ITEM = "item"  # of a stored response or a conversation
    CONVERSATION = "conversation"
    CONTAINER = "container"
    THREAD = "thread"  # a message that Anthropic holds a conversation under
    IMAGE_EDIT = "image_edit"  # its id is that of the provider's request
    AUDIO = "audio"  # a chat's spoken answer
    FILE = "file"
    BATCH = "batch"
    MCP_SESSION = "mcp_session"
    MCP_TASK = "mcp_task"


class Use(Enum):
    """Another organisation's id is always refused. These differ in what becomes of one that nobody owns."""

    REQUIRED = auto()  # it is refused
    REFERENCE = auto()  # it passes, unless the provider sets `unknown_ids: refuse`
    MENTION = auto()  # it passes. It stands in history that is sent whole, so an own one does not choose the target


class IdField(NamedTuple):
    path: str  # names joined by dots, with `*` for each item of an array or member of an object
    kind: Kind | None  # None if the gateway cannot make one
    use: Use = Use.REFERENCE
    only_if: Callable[[Fields, str], bool] | None = None  # given the object that holds the id, and the id


class NamedId(NamedTuple):
    id: str
    field: IdField


class _Node:
    def __init__(self) -> None:
        self.children: dict[str, _Node] = {}
        self.fields: list[IdField] = []


class IdFields:
    """A table of places, arranged so that a request is walked once, and only where it may hold an id."""

    def __init__(self, *fields: IdField) -> None:
        self.fields = fields
        self._root = _Node()
        self._words: dict[str, set[bytes]] = {}  # a top-level field that has none of its words has no id inside
        for field in fields:
            path, node = field.path.split("."), self._root
            self._words.setdefault(path[0], set()).update(_words_of(path))
            for name in path:
                node = node.children.setdefault(name, _Node())
            node.fields.append(field)

    @cached_property
    def ownable(self) -> "IdFields":
        """The places that matter even where unknown ids pass."""
        return IdFields(*(field for field in self.fields if field.kind))

    def named_in(self, request: Fields) -> Steps[list[NamedId]]:
        found: list[NamedId] = []
        for name, node in self._root.children.items():
            if not request.has(name) or (value := request.raw(name)) is None:
                continue
            words: set[bytes] = set()
            if may_hold(bytes(value), *self._words[name]):
                yield  # with no copy of the value held
                words = _words_in(bytes(value), self._words[name])
            if words or node.fields:
                yield from _visit(request, name, value, node, words, found)
        return found


def _words_of(path: list[str]) -> list[bytes]:
    """A name below the first, with its quotes, so that a text which speaks of it does not match."""
    names = [name for name in path[1:] if name != "*"]
    if _SELDOM_NESTED in names:  # one search serves for all the places below it
        names = [_SELDOM_NESTED]
    elif len(names) > 1 and names[-1] == "id":  # too common a name to tell anything
        names.pop()
    return [b'"%s"' % name.encode() for name in names[-1:]]


def _words_in(text: bytes, words: set[bytes]) -> set[bytes]:
    """With escapes, any word could be there."""
    if has_escaped_letter(text):
        return _ANY
    return {word for word in words if text.rfind(word) >= 0}  # several times as fast as `in`


def _visit(holder: Fields, name: str, value: Raw, node: _Node, words: set[bytes], found: list[NamedId]) -> Steps[None]:
    """An item of an array is skipped unless it has one of `words`."""
    opener = chr(memoryview(value)[0])
    if opener == '"' and node.fields:
        _note(holder, name, value, node, found)
    elif opener == "{" and node.children:
        inner = Fields(value, f"{holder.path_of(name)}.")
        for key, child in node.children.items():
            for member in inner.names() if key == "*" else (key,):
                if (below := inner.raw(member)) is not None:
                    yield from _visit(inner, member, below, child, _ANY if key == _SELDOM_NESTED else words, found)
        yield
    elif opener == "[" and (each := node.children.get("*")):
        for item in _items(holder, name):
            if item is None:
                yield
            elif chr(memoryview(item)[0]) != "[" and (each.fields or _may_hold(item, words)):
                yield from _visit(holder, f"{name}[]", item, each, words, found)


def _may_hold(item: Raw, words: set[bytes]) -> bool:
    return len(item) > _LONGEST_SEARCHED or any(map(bytes(item).__contains__, words))


def _items(holder: Fields, name: str) -> Iterator[Raw | None]:
    """None is a place to pause."""
    array = holder.array(name)
    for batch in batches(array, _RAW_ITEMS) if array else ():
        yield from [Raw(batch.value.text)] if isinstance(batch, Child) else batch
        yield None


def _note(holder: Fields, name: str, value: Raw, node: _Node, found: list[NamedId]) -> None:
    if len(value) > LONGEST_STRING:
        raise invalid(f"{holder.path_of(name)} is too long to be an id.")
    id = msgspec.json.decode(value).strip()  # as a lenient provider would read it
    field = next((each for each in node.fields if each.only_if is None or each.only_if(holder, id)), None)
    if id and field:
        found.append(NamedId(id, field))
    if len(found) > _MOST_IDS:
        raise invalid(f"The request names more than {_MOST_IDS:,} ids.", "Send a shorter history.")
