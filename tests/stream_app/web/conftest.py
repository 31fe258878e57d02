import asyncio
import threading
from concurrent.futures import Future
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from stream_app.kafka.cluster import Cluster
from stream_app.kafka.local_broker import free_port
from stream_app.kafka.topics import Topics
from stream_app.observe.flow import Flow
from stream_app.observe.observer import Observer
from stream_app.observe.recent import Recent
from stream_app.protocol.records import Position, Serving
from stream_app.scoring.scorer import Scorer
from stream_app.web.listener import Listener
from stream_app.web.server import serve
from tests import shop


@pytest.fixture(scope="session")
def scorer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return Scorer(shop.fit_model(folder / "live"), shop.fit_model(folder / "shadow", thresholds=(0.1, 0.8)))


@pytest.fixture
def observer(scorer):
    return Observer("shop", scorer)


@pytest.fixture
def kafka(monkeypatch):
    """What the server's watch finds, in place of a broker. With `silent`, it gets no answer."""
    found = SimpleNamespace(
        flow=Flow(0, Position(Serving("")), {"shop.transactions": 17}, None, {}, {}, []),
        recent=Recent({}, 0, 0, []),
        silent=False,
    )

    def answering(name):
        async def look(*_):
            while found.silent:
                await asyncio.sleep(0.01)
            return getattr(found, name)

        return lambda *_: SimpleNamespace(look=look)

    stand_ins = {
        "open_layout": AsyncMock(),
        "Reader": lambda _: nullcontext(),
        "FlowMeter": answering("flow"),
        "Sampler": answering("recent"),
        "LOOK_S": 0.05,
        "SAMPLE_S": 0.05,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(f"stream_app.observe.watch.{name}", stand_in)
    return found


@pytest.fixture
def server_loop():
    return Future()


@pytest.fixture
def start_server(observer, kafka, server_loop):
    """Serve the observer from another thread, with no broker behind it. Gives the server's URL."""
    stop, threads = Future(), []

    async def run(listener, started):
        server_loop.set_result(asyncio.get_running_loop())
        async with serve(listener, observer, Cluster(f"127.0.0.1:{free_port()}"), Topics("shop")) as port:
            await asyncio.sleep(0.2)  # for the watch's first look
            started.set_result(port)
            await asyncio.wrap_future(stop)

    def start(token=None):
        started = Future()
        threads.append(
            threading.Thread(target=asyncio.run, args=[run(Listener(port=0, token=token), started)])
        )
        threads[-1].start()
        return f"http://127.0.0.1:{started.result(10)}"

    yield start
    stop.set_result(None)
    for thread in threads:
        thread.join()
