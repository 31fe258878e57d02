"""A worker from start to exit."""

import asyncio
import fcntl
import gc
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stream_app.errors import Halted, InputError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.registry import as_json
from stream_app.kafka.topics import Topics
from stream_app.model import Model
from stream_app.observe.observer import Observer
from stream_app.protocol.founding import create_layout
from stream_app.protocol.layout import HISTORY, INTAKE
from stream_app.scoring.catalog import ModelCatalog
from stream_app.spec import require_servable
from stream_app.worker.context import Context
from stream_app.worker.overrides.app import App
from stream_app.worker.supervisor import Supervisor
from stream_app.worker.warm_up import warm_up
from stream_app.worker.watchdog import Watchdog

log = logging.getLogger(__name__)

LEAVE_S = 5

Server = Callable[[Observer, Cluster, Topics], AbstractAsyncContextManager[object]]


@dataclass(frozen=True)
class Settings:
    model: Path
    state_dir: Path
    models: tuple[Path, ...]
    shards: int | None
    standbys: int
    cache_mb: int
    session_timeout_s: float
    stall_timeout_s: float
    skip_expired: bool


async def work(cluster: Cluster, topics: Topics, settings: Settings, serve: Server) -> None:
    """Return after SIGTERM or SIGINT, with nothing half done. Raise if the worker cannot go on."""
    model = Model.load(settings.model)
    require_servable(model.spec)
    await as_json(cluster, [])  # a missing extra shows now, and not at the first framed record
    for note in model.notes:
        log.warning(note)
    with _sole_use_of(settings.state_dir / topics.app) as folder:
        layout = await create_layout(cluster, topics, model.spec, settings.shards)
        topics = layout.topics
        _note_other_state(folder, layout.manifest.identity)
        catalog = ModelCatalog([settings.model, *settings.models], model, prepare=warm_up)
        observer = Observer(topics.app, catalog.scorer(model.checksum, None))

        loop = asyncio.get_running_loop()
        ended = loop.create_future()

        def end(error: BaseException | None) -> None:
            if not ended.done():
                ended.set_result(error)

        for number in signal.SIGTERM, signal.SIGINT:
            loop.add_signal_handler(number, end, None)
        app = App(
            topics.app,
            cluster,
            member=f"{socket.gethostname()}-{os.getpid()}",
            tables=folder / layout.manifest.identity,  # an app that is deleted and founded again starts clean
            standbys=settings.standbys,
            session_timeout_s=settings.session_timeout_s,
            on_group_error=lambda error: end(Halted(f"cannot be in consumer group {topics.app}: {error}")),
        )
        context = Context(
            layout,
            app,
            {
                INTAKE: app.add_table("intake", topics[INTAKE], 1),
                HISTORY: app.add_table("history", topics[HISTORY], layout.shards),
            },
            model,
            catalog,
            observer,
            settings.cache_mb << 20,
            settings.skip_expired,
        )
        async with serve(observer, cluster, topics):
            log.info("starting", extra={"app": topics.app, "model": model.id, "shards": layout.shards})
            _quiet_garbage_collector()
            with Watchdog(settings.stall_timeout_s) as watchdog:
                await _run(app, Supervisor(context, watchdog, end), ended)
    if error := ended.result():
        raise error
    log.info("stopped")


async def _run(app: App, supervisor: Supervisor, ended: asyncio.Future[BaseException | None]) -> None:
    await app.start()
    supervising = asyncio.create_task(supervisor.run())
    try:
        if await ended is None:
            await supervisor.finish()
    finally:
        supervising.cancel()
        with suppress(asyncio.CancelledError):
            await supervising
        with suppress(TimeoutError):  # leaving the group only spares the others the session timeout
            await asyncio.wait_for(app.stop(), LEAVE_S)


@contextmanager
def _sole_use_of(folder: Path) -> Iterator[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise InputError(f"cannot keep state in {folder}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another worker is using {folder}: give each its own --state-dir") from None
        yield folder


def _note_other_state(folder: Path, identity: str) -> None:
    if others := sorted(path.name for path in folder.glob("*/") if path.name != identity):
        log.warning(
            "the state folder also holds an app of this name from another cluster, or one that was deleted. "
            "It is not used: check --broker, then delete it",
            extra={"folders": others},
        )


def _quiet_garbage_collector() -> None:
    """A full collection of the libraries' objects takes longer than a score may; a batch makes no cycles."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000)
