"""The coordinator's end of the live link, as a Flower Grid with a node for each bank."""

import asyncio
import secrets
import threading
from collections.abc import Coroutine, Iterable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import unquote

from flwr.app import Error, Message
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from websockets.asyncio.server import Server, ServerConnection, unix_serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from fedgat_app.deployment.link import websocket
from fedgat_app.engines.direct import DirectGrid
from fedgat_app.protocol import carrier

Value = TypeVar("Value")


class Lost(Exception):
    """Why a bank gave no reply."""


class LiveGrid(DirectGrid):
    """Listens on a Unix socket, which the proxy forwards to. Its event loop has its own thread."""

    def __init__(self, sites: list[str], socket: Path) -> None:
        super().__init__()
        self.tokens = {site: secrets.token_urlsafe(32) for site in sites}
        self._sites = dict(enumerate(sites, SUPERLINK_NODE_ID + 1))
        self._socket = socket
        self._connections: dict[str, ServerConnection] = {}
        self._asked: set[str] = set()  # banks that have had a request, and so hold a group's keys
        # Those of them whose link has broken. A bank that comes back has lost those keys, so the
        # run must hear of it once, even if no request was waiting at the time.
        self._dropped: set[str] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._server = self._wait(self._listen())
        self._socket.chmod(0o666)  # its folder decides who may connect
        return self

    def __exit__(self, *_: object) -> None:
        self._wait(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def connected(self) -> set[str]:
        return set(self._connections)

    def get_node_ids(self) -> Iterable[int]:
        return [node for node, site in self._sites.items() if site in self._connections]

    def exchange(
        self, requests: Mapping[str, bytes], timeout: float | None
    ) -> dict[str, bytes | Lost]:
        """Send each bank its packed request, all at once, and wait for the replies."""

        async def ask_all() -> list[bytes | Lost]:
            asking = [self._ask(site, request, timeout) for site, request in requests.items()]
            return await asyncio.gather(*asking)

        return dict(zip(requests, self._wait(ask_all()), strict=True))

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        asked = {self._sites[message.metadata.dst_node_id]: message for message in messages}
        requests = {
            site: carrier.unwrap(message.content)[site]
            for site, message in asked.items()
            if message.metadata.message_type != carrier.ROLL_CALL
        }
        answers = self.exchange(requests, timeout)
        replies = []
        for site, message in asked.items():
            answer = answers.get(site)
            if answer is None:  # the token has settled who is who, so no bank hears a roll call
                replies.append(Message(carrier.roll([site], len(self._sites)), reply_to=message))
            elif isinstance(answer, Lost):
                error = Error(ErrorCode.NODE_UNAVAILABLE, str(answer))
                replies.append(Message(error, reply_to=message))
            else:
                replies.append(Message(carrier.wrap({site: answer}), reply_to=message))
        return replies

    def _wait(self, coroutine: Coroutine[Any, Any, Value]) -> Value:
        """Run a coroutine in the event loop's thread, and return its result."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self) -> Server:
        path = str(self._socket)
        return await unix_serve(
            self._hold_open, path, process_request=self._check_token, **websocket.options()
        )

    async def _close(self) -> None:
        async def dismiss(connection: ServerConnection) -> None:
            await asyncio.wait(
                [asyncio.ensure_future(connection.close(websocket.RUN_OVER))], timeout=5
            )
            connection.transport.abort()  # a bank that reads nothing would hold up the close

        self._server.close(close_connections=False)
        self.tokens = {}
        await asyncio.gather(*map(dismiss, list(self._connections.values())))
        await self._server.wait_closed()

    def _check_token(self, connection: ServerConnection, request: Request) -> Response | None:
        """None to accept a bank's handshake, or else the response that refuses it."""
        site = _site_of(request)
        offered = "".join(request.headers.get_all("Authorization")).encode(errors="replace")
        token = self.tokens.get(site)
        if not (token and secrets.compare_digest(offered, f"Bearer {token}".encode())):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "Not this site's token.\n")
        return None

    async def _hold_open(self, connection: ServerConnection) -> None:
        """List a bank as connected for as long as its link lasts."""
        assert connection.request is not None
        site = _site_of(connection.request)
        if site in self._connections or site not in self.tokens:
            return  # which closes this connection
        self._connections[site] = connection
        await connection.wait_closed()
        self._drop(site, connection)

    def _drop(self, site: str, connection: ServerConnection) -> None:
        if self._connections.get(site) is connection:
            del self._connections[site]
            if site in self._asked:
                self._dropped.add(site)
            connection.transport.abort()

    async def _ask(self, site: str, request: bytes, timeout: float | None) -> bytes | Lost:
        reason = "the link broke"
        if site not in self._dropped and (connection := self._connections.get(site)):
            self._asked.add(site)
            try:
                async with asyncio.timeout(timeout) as limit:
                    await websocket.send(connection, request)
                    return await connection.recv(decode=False)
            except (ConnectionClosed, TimeoutError):
                if limit.expired():
                    reason = f"none came in {timeout:g} seconds"
                self._drop(site, connection)  # or a late reply would answer the next request
        self._dropped.discard(site)
        self._asked.discard(site)
        return Lost(reason)


def _site_of(request: Request) -> str:
    return unquote(request.path.removeprefix(websocket.PATH))
