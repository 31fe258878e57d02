import asyncio
import threading
from concurrent.futures import Future

import pytest

from stream_app.kafka.cluster import Cluster
from stream_app.kafka.local_broker import free_port
from stream_app.kafka.topics import Topics
from stream_app.scorer import Scorer
from stream_app.web.listener import Listener
from stream_app.web.observer import Observer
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
def start_server(observer):
    """Serve the observer from another thread, with no broker behind it. Gives the server's URL."""
    stop, threads = Future(), []

    async def run(listener, started):
        async with serve(listener, observer, Cluster(f"127.0.0.1:{free_port()}"), Topics("shop")) as port:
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
