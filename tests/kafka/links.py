"""Three brokers that can also be reached over links which a test may cut."""

import asyncio
import threading
from contextlib import contextmanager, suppress
from functools import partial

from stream_app.kafka.local_broker import HOST, LocalCluster, free_port


class LinkedCluster(LocalCluster):
    """Each node has a second listener, which it advertises at the port of a relay in this process."""

    def __init__(self, folder, **options):
        super().__init__(folder, listeners={"LINKED": "PLAINTEXT"}, **options)
        self._relays = {free_port(): node for node in self.nodes.values()}
        for port, node in self._relays.items():
            node.settings["advertised.listeners"] = f"PLAINTEXT://{node.address},LINKED://{HOST}:{port}"
        self.linked_address = ",".join(f"{HOST}:{port}" for port in self._relays)
        self._whole, self._ended = asyncio.Event(), asyncio.Event()
        self._whole.set()

    def __enter__(self):
        super().__enter__()
        runner = asyncio.Runner()
        self._loop = runner.get_loop()
        for port, node in self._relays.items():
            runner.run(asyncio.start_server(partial(self._relay, node.ports["LINKED"]), HOST, port))
        thread = threading.Thread(
            target=lambda: (runner.run(self._ended.wait()), runner.close()), daemon=True
        )
        thread.start()
        self._started.callback(thread.join)
        self._started.callback(self._loop.call_soon_threadsafe, self._ended.set)
        return self

    @contextmanager
    def cut(self):
        """Nothing passes and nothing is closed. What was held back arrives afterwards, as with TCP."""
        self._loop.call_soon_threadsafe(self._whole.clear)
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._whole.set)

    async def _relay(self, port, near_reader, near_writer):
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection(HOST, port)
            await asyncio.gather(self._pass(near_reader, far_writer), self._pass(far_reader, near_writer))
        near_writer.close()

    async def _pass(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                await self._whole.wait()
                writer.write(data)
                await writer.drain()
        await self._whole.wait()
        writer.close()
