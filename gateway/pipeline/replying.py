"""Sends the reply. Every failure becomes one here, in the way that suits how much has already left."""

import logging
from contextlib import aclosing
from typing import Any

from gateway.billing.money import usd
from gateway.errors import AgentError, Code
from gateway.errors.document import document, error_headers
from gateway.errors.error import changed, drop_tracebacks, failure
from gateway.formats.http import Headers
from gateway.pipeline.call import Call, Kind, Reply
from gateway.pipeline.downstream import HangUp, ReplyAborted
from gateway.store.database import StoreError
from gateway.store.ledger import store_is_down

log = logging.getLogger("gateway")

_HUNG_UP = 499  # in the audit alone: nobody is there to be sent it


async def relay(call: Call, reply: Reply) -> None:
    """Sends all of a streamed reply but its last bytes."""
    if reply.stream is None:
        return
    async with aclosing(reply.stream) as chunks:
        call.stops_on_hang_up = True
        call.downstream.watch_for_hang_up()
        await call.downstream.check_connected()
        call.record.status = reply.status
        await call.downstream.begin(reply.status, _all_headers(call, reply))
        async for chunk in chunks:
            await call.downstream.write(chunk)


def note_failure(call: Call, error: Exception) -> None:
    if isinstance(error, HangUp):
        call.hung_up = True
    else:
        call.error = error_for(error, call.id)
    drop_tracebacks(error)


def error_for(cause: Exception, request_id: str) -> AgentError:
    """What a caller is told of an exception. One that is a bug is logged."""
    if isinstance(cause, AgentError):
        return changed(cause)
    if isinstance(cause, StoreError):
        return store_is_down()
    log.error("%s failed", request_id, exc_info=cause)
    return failure(Code.INTERNAL_ERROR)


def final_reply(call: Call, kind: Kind[Any], reply: Reply | None) -> Reply | None:
    """What is still to be sent, with the outcome put in the record. None means that the connection is to be cut."""
    if call.error is None:
        call.record.status = _HUNG_UP if call.hung_up or reply is None else reply.status
        return None if call.hung_up else reply
    try:
        call.error = kind.explain(call.error)
        return _told(call, kind, call.error)
    except Exception as bug:  # the call must still be settled
        note_failure(call, bug)
        return _told(call, Kind(call), call.error)


async def finish(call: Call, reply: Reply | None) -> None:
    exchange = call.downstream
    if reply is None:
        if not call.hung_up:
            raise ReplyAborted
    elif exchange.has_begun:
        await exchange.write(reply.body, last=True)
    else:
        headers = _all_headers(call, reply)
        if reply.status == 408:
            headers.append((b"connection", b"close"))
        if call.has_held:
            headers.append((b"x-gateway-cost-usd", usd(call.record.cost).encode()))
        if reply.status not in (204, 304) and (reply.body or exchange.method != "HEAD"):
            headers.append((b"content-length", b"%d" % len(reply.body)))
        await exchange.begin(reply.status, headers)
        await exchange.write(reply.body, last=True)


def _told(call: Call, kind: Kind[Any], error: AgentError) -> Reply | None:
    record, redactor = call.record, call.rules.redactor
    metadata = {**error.metadata, "attempts": record.attempts} if record.attempts else error.metadata
    error = changed(error, message=redactor.text(error.message), native=redactor.value(error.native), metadata=metadata)
    record.error_code, record.hint = error.error_code.value, error.recovery_hint
    record.upstream_message = error.withheld or record.upstream_message
    if error.error_code is Code.DOMAIN_NOT_ALLOWED:
        call.note_refusal(error)
    fields = redactor.value(document(error, call.id, call.services.clock.time()))
    if call.downstream.has_begun:
        frame = kind.error_frame(error, fields)
        return None if frame is None else Reply(error.status, body=frame)
    reply = kind.error_reply(error, fields)
    stated = error_headers(error, retried=record.attempts > 1)
    reply.headers = [header for header in reply.headers if header[0] not in dict(stated)] + stated
    record.status = reply.status
    return reply


def _all_headers(call: Call, reply: Reply) -> Headers:
    """On a fetch, an upstream's header comes before the gateway's of the same name."""
    request_id, taken = call.id.encode(), dict(reply.headers)
    own = [header for header in call.headers if header[0] not in taken]
    attempts = (b"x-gateway-attempts", b"%d" % call.record.attempts)
    return [*reply.headers, (b"x-request-id", request_id), (b"request-id", request_id), attempts, *own]
