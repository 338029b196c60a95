"""Finds a request's nested fields by path, without building it. A path is names, and `*` for each item of an array."""

import re
from collections.abc import Callable, Sequence

import msgspec
from msgspec import Raw

from gateway.common.slices import Steps
from gateway.formats.json_body import Fields
from gateway.formats.json_spans import Child, batches
from gateway.formats.scanning import may_match

_RAW_ITEMS = msgspec.json.Decoder(list[Raw]).decode
_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]")
_LONGEST_SEARCHED = 2**13


def may_hold(text: bytes, *words: bytes) -> bool:
    """Whether JSON could hold one of these words of letters, which may be written with escapes."""
    if len(text) > _LONGEST_SEARCHED:
        return may_match(b"|".join([*map(re.escape, words), _ESCAPED_LETTER.pattern]).decode(), text)
    return max(map(text.rfind, words), default=-1) >= 0 or has_escaped_letter(text)


def has_escaped_letter(text: bytes) -> bool:
    return text.rfind(b"\\u00") >= 0 and _ESCAPED_LETTER.search(text) is not None  # `rfind` is the fastest search


def visit_objects(fields: Fields, path: Sequence[str], word: bytes, visit: Callable[[Fields], None]) -> Steps[None]:
    """Calls `visit` with each object at `path`. A short item is skipped unless it may hold `word`, in any case."""
    if not path:
        visit(fields)
    elif list(path[1:2]) != ["*"]:
        if fields.is_object(path[0]):
            yield from visit_objects(fields.child(path[0]), path[1:], word, visit)
    elif array := fields.array(path[0]):
        for batch in batches(array, _RAW_ITEMS):
            for item in [Raw(batch.value.text)] if isinstance(batch, Child) else batch:
                if memoryview(item)[0] == ord("{") and (
                    len(item) > _LONGEST_SEARCHED or may_hold(bytes(item).lower(), word)
                ):
                    yield from visit_objects(fields.item(path[0], item), path[2:], word, visit)
                    yield
            yield


def values_at(fields: Fields, path: str, most: int) -> Steps[list[Raw]]:
    """The first values at a dotted path that are not null."""
    *parents, name = path.removesuffix(".*").split(".")
    found: list[Raw] = []

    def note(holder: Fields) -> None:
        if not path.endswith(".*"):
            found.extend(filter(None, [holder.raw(name)]))
        elif array := holder.array(name):
            for batch in batches(array, _RAW_ITEMS):
                found.extend([Raw(batch.value.text)] if isinstance(batch, Child) else batch)
                if len(found) >= most:
                    break
        del found[most:]

    yield from visit_objects(fields, parents, name.lower().encode(), note)
    return found
