"""Multipart uploads. Their files wait in temporary files, so that all is checked before any of it leaves."""

import asyncio
import io
import logging
import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from tempfile import TemporaryFile
from typing import IO, NamedTuple
from urllib.parse import quote, unquote

from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, UploadFile

from gateway.common.slices import yield_to_loop
from gateway.dialects.forms import as_json, check_files
from gateway.errors import Code
from gateway.errors.error import failure
from gateway.filters.content import Content
from gateway.formats.json_body import invalid
from gateway.formats.multipart import FilePart
from gateway.pipeline.buffers import BufferBudget, DiskBuffers
from gateway.pipeline.call import Call
from gateway.pipeline.downstream import Downstream
from gateway.pipeline.filtering import Filtering

logging.getLogger("python_multipart").setLevel(logging.ERROR)  # or any caller could fill the log with its warnings

_MOST_FILES, _MOST_FIELDS = 20, 200
_PIECE = 2**16
_LEAST_BYTES_A_SECOND = 100_000  # an upload that keeps this pace is never too slow
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}(?:; ?[\w-]{1,20}=[\w.-]{1,40})?", re.ASCII)


class Form(NamedTuple):
    fields: bytes  # a JSON object
    files: Sequence[FilePart]


def is_form(downstream: Downstream) -> bool:
    return downstream.headers.get(b"content-type", b"").lstrip().lower().startswith(b"multipart/form-data")


class Spool:
    """One call's temporary files, within `limits.spooled_bytes`. They go when the call lets go of its request."""

    def __init__(self, call: Call, budget: BufferBudget) -> None:
        self._call, self._limits = call, call.rules.config.limits
        self._room = DiskBuffers(budget, self._limits.spooled_bytes)
        self._room.org = call.buffers.org
        self._files: list[IO[bytes]] = []
        self._items: Sequence[tuple[str, str | UploadFile]] = ()  # of the form, as far as it has been read
        self._size = 0
        call.buffers.on_release = self._release

    async def read_form(self, file_parts: Sequence[str], most_text: int) -> Form:
        """`most_text` bounds its other fields, which are kept in memory."""
        from starlette.formparsers import MultiPartException, MultiPartParser  # it imports python-multipart

        downstream = self._call.downstream
        if not is_form(downstream) or downstream.headers.get(b"content-encoding", b"identity") != b"identity":
            message, hint = "The request must be multipart/form-data, uncompressed.", "Send it as the SDKs do."
            raise failure(Code.INVALID_REQUEST, message, hint=hint, status=415)
        headers = Headers(raw=[(b"content-type", downstream.headers[b"content-type"])])
        async with aclosing(self._pieces(most_text)) as pieces:
            parser = MultiPartParser(
                headers, pieces, max_files=_MOST_FILES, max_fields=_MOST_FIELDS, max_part_size=most_text
            )
            parser.spool_max_size, self._items = _PIECE, parser.items
            try:
                with disk_errors():
                    items = (await parser.parse()).multi_items()
            except MultiPartException as problem:
                raise invalid(f"The multipart form cannot be read. {problem.message}") from None
        files = [_part(name, value) for name, value in items if isinstance(value, UploadFile)]
        self._files += [part.file for part in files]
        check_files(files, file_parts)
        await self._call.wait_turn()
        return Form(as_json((name, value) for name, value in items if isinstance(value, str)), files)

    def new_file(self) -> IO[bytes]:
        with disk_errors():
            self._files.append(TemporaryFile())  # noqa: SIM115
        return self._files[-1]

    async def write(self, file: IO[bytes], data: bytes) -> None:
        self._size += len(data)
        self._room.hold_request(self._size)
        with disk_errors():
            await run_in_threadpool(_append, file, data)

    async def _pieces(self, most_text: int) -> AsyncGenerator[bytes, None]:
        downstream, limit = self._call.downstream, self._limits.upload_bytes
        if (declared := downstream.declared_length or 0) <= limit:
            self._room.check(declared)
        while downstream.has_more:
            chunk = await downstream.next_chunk(limit)
            downstream.extra_seconds += len(chunk) / _LEAST_BYTES_A_SECOND
            self._size += len(chunk)
            self._room.hold_request(self._size)
            self._call.buffers.hold_request(min(self._size, 2 * most_text))  # the fields so far, and the next
            for start in range(0, len(chunk), _PIECE):
                yield chunk[start : start + _PIECE]
                text = sum(len(value) for _, value in self._items if isinstance(value, str))
                if text > most_text:
                    raise failure(Code.REQUEST_TOO_LARGE, f"The form's text fields are over {most_text:,} bytes.")
                if start:
                    await yield_to_loop()

    def _release(self) -> None:
        self._room.release()
        for file in self._files:
            asyncio.get_running_loop().run_in_executor(None, file.close)  # freeing a large file takes a while
        self._files, self._items = [], ()


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"The gateway cannot write a temporary file: {error.strerror}."
        raise failure(Code.GATEWAY_UNAVAILABLE, message, retry_after=5) from None


async def filtered_file(call: Call, filtering: Filtering, part: FilePart, resource: str) -> FilePart:
    """Filters read a file as they read any body, whole."""
    limit = call.rules.config.limits.request_bytes
    headers = [(b"content-type", part.content_type.encode())]
    content = Content(path=quote(part.filename), headers=headers, body_name=part.name.removesuffix("[]"))
    if part.size <= limit:
        call.buffers.hold_request(part.size)
        content = replace(content, body=await run_in_threadpool(part.file.read))
    elif filtering.asks_others:
        raise failure(Code.REQUEST_TOO_LARGE, f"The gateway's filters read a file of at most {limit:,} bytes.")
    else:
        content = replace(content, unreadable=f"it is over {limit:,} bytes")
    new = await filtering.run(content, resource)
    part = part._replace(filename=unquote(new.path), content_type=dict(new.headers)[b"content-type"].decode())
    return part if new.body is content.body else part._replace(file=io.BytesIO(new.body), size=len(new.body))


def _append(file: IO[bytes], data: bytes) -> None:
    file.write(data)
    file.flush()  # a form's length is read from the disk


def _part(name: str, upload: UploadFile) -> FilePart:
    stated = upload.content_type or ""
    content_type = stated if _MEDIA_TYPE.fullmatch(stated) else "application/octet-stream"
    return FilePart(name, upload.filename or "upload", content_type, upload.file, upload.size or 0)
