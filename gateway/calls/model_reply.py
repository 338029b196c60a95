"""Turns a provider's reply, already metered, into the caller's dialect."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from gateway.billing.rates import Usage
from gateway.errors import AgentError, Code
from gateway.errors.error import failure
from gateway.pipeline.buffers import ORDINARY_BYTES
from gateway.pipeline.call import Call
from gateway.pipeline.handler import LastChunk, Reply
from gateway.translate.answer import cannot_carry
from gateway.translate.replies import AnswerTranslation
from gateway.translate.requests import ReplyTranslation

Mask = Callable[[bytes], bytes]  # applied again, since translation joins pieces that may add up to a secret


async def translated_reply(
    call: Call, reply: Reply, translation: ReplyTranslation, usage: Callable[[], Usage], mask: Mask
) -> Reply:
    headers = [header for header in reply.headers if header[0] != b"content-type"]
    if reply.stream:
        assert isinstance(translation, AnswerTranslation)
        stream = _events(call, reply.stream, translation, usage, mask)
        return Reply(reply.status, [*headers, (b"content-type", b"text/event-stream")], stream=stream)
    await call.wait_turn()
    try:
        body = await call.buffers.work(translation.whole(reply.body, usage(), call.buffers.hold_work))
    except RecursionError:
        raise _too_deep() from None
    call.buffers.hold_reply(len(body))
    return Reply(reply.status, [*headers, (b"content-type", b"application/json")], mask(body))


async def _events(
    call: Call,
    upstream: AsyncGenerator[bytes, None],
    translation: AnswerTranslation,
    usage: Callable[[], Usage],
    mask: Mask,
) -> AsyncGenerator[bytes, None]:
    limit, buffers = call.rules.config.limits.reply_bytes, call.buffers
    async with aclosing(upstream):
        try:
            async for events in upstream:
                if isinstance(events, LastChunk):
                    yield LastChunk(mask(await buffers.work(translation.ending(events, usage(), buffers.hold_work))))
                elif written := await buffers.work(translation.events(events, buffers.hold_work)):
                    yield mask(written)
                if (held := translation.held_bytes) > limit:
                    raise failure(Code.REQUEST_TOO_LARGE, f"The reply is over {limit:,} bytes.", hint="Ask for less.")
                if held > ORDINARY_BYTES:
                    buffers.hold_reply(held)
        except (AgentError, RecursionError) as error:
            if rest := translation.take():
                yield mask(rest)
            if isinstance(error, RecursionError):
                raise _too_deep() from None
            raise


def _too_deep() -> AgentError:
    return cannot_carry("values nested too deeply")
