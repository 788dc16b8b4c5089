"""A TCP relay on loopback that stands in for a long or a broken line."""

import asyncio
import threading
from collections import deque
from contextlib import suppress


class Relay:
    """Forwards `port` to `target`. Bytes take `delay` seconds each way; none pass if `frozen`."""

    def __init__(self, target):
        self.target, self.delay, self.frozen = target, 0.0, False
        self._ready = threading.Event()

    def __enter__(self):
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._over.set)
        self._thread.join()

    async def _serve(self):
        self._loop, self._over = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._join, "127.0.0.1", 0, limit=2**20)
        self.port = server.sockets[0].getsockname()[1]
        self._ready.set()
        await self._over.wait()
        server.close()

    async def _join(self, reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target)
            await asyncio.gather(self._pipe(reader, far_writer), self._pipe(far_reader, writer))
        writer.close()

    async def _pipe(self, reader, writer):
        line = deque()  # timers that fall due together may fire in any order

        def deliver():
            data = line.popleft()
            if not data:
                writer.close()
            elif not writer.is_closing():
                writer.write(data)

        data = True
        while data:
            try:
                data = await reader.read(2**20)
            except OSError:
                data = b""
            while self.frozen:
                await asyncio.sleep(0.05)
            line.append(data)
            self._loop.call_later(self.delay, deliver)
