"""The live link: a websocket that a bank opens to the coordinator, and keeps for a whole run.

The coordinator sends packed requests, and the bank sends one reply to each.
"""

import asyncio
import ssl
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from websockets.asyncio.client import connect
from websockets.asyncio.connection import Connection
from websockets.exceptions import ConnectionClosed

from fedgat_app.protocol.invitation import Invitation

PATH = "/link/"
SILENCE_SECONDS = 60.0  # after which either end counts the other as dead
FRAGMENT_BYTES = 2**19  # pings pass between fragments, so a long upload is not taken for silence
RUN_OVER = 4000  # a close code


def options() -> dict[str, Any]:
    """The websocket's settings, for both ends."""
    return {
        "compression": None,  # masked and sealed bytes do not compress
        "max_size": 2**32,
        "ping_interval": SILENCE_SECONDS / 6,
        "ping_timeout": SILENCE_SECONDS * 3 / 4,
        "close_timeout": SILENCE_SECONDS / 30,
    }


async def send(connection: Connection, data: bytes) -> None:
    """Send one message. Raises TimeoutError if the other end stops reading, which blocks pings."""
    async with asyncio.timeout(SILENCE_SECONDS) as limit:

        def fragments(whole: memoryview) -> Iterator[memoryview]:
            for start in range(0, len(whole), FRAGMENT_BYTES):
                limit.reschedule(asyncio.get_running_loop().time() + SILENCE_SECONDS)
                yield whole[start : start + FRAGMENT_BYTES]

        if len(data) > FRAGMENT_BYTES:
            await connection.send(fragments(memoryview(data)))
        else:
            await connection.send(data)


async def serve_coordinator(
    address: str,
    tls: ssl.SSLContext,
    invitation: Invitation,
    answer: Callable[[bytes], bytes],
    worker: Executor,
) -> bool:
    """Open the bank's end, and `answer` each request in `worker`.

    Returns when the link closes, even in mid-job: True if the run is over, False if the link broke.
    """
    url = f"wss://{address}{PATH}{quote(invitation.site, safe='')}"
    headers = {"Authorization": f"Bearer {invitation.token}"}
    async with connect(
        url, ssl=tls, additional_headers=headers, open_timeout=SILENCE_SECONDS, **options()
    ) as connection:
        closed: asyncio.Future[Any] = asyncio.ensure_future(connection.wait_closed())
        with suppress(ConnectionClosed):
            while True:
                request = await connection.recv(decode=False)
                # In a thread, so that pings are answered while the site computes.
                reply = asyncio.wrap_future(worker.submit(answer, request))
                await asyncio.wait([reply, closed], return_when=asyncio.FIRST_COMPLETED)
                if not reply.done():
                    reply.cancel()
                    break
                try:
                    await send(connection, reply.result())
                except TimeoutError:
                    connection.transport.abort()
                del request, reply  # or both would still be in memory while the next one arrives
    return connection.close_code == RUN_OVER
