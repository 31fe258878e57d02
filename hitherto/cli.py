"""The `hitherto` command."""

import ctypes
import gc
import os
import signal
import sys
from importlib import import_module

import typer

from stream_app.errors import HithertoError

PANELS = {
    "Try it": ["demo", "simulate"],
    "Files": ["init", "replay", "train", "audit", "score", "revise"],
    "Kafka": ["worker", "send", "backfill", "deploy", "status", "verify", "resume", "monitor"],
}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LINKS = "tcp://", "udp://", "sctp://"


def application(wanted: str = "") -> typer.Typer:
    """With the wanted command alone, since building the others would delay its start; or else with all."""
    app = typer.Typer(
        help="Score transactions on what was known up to them, and on nothing else.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_ignore_service_links)
    panels = {name: panel for panel, names in PANELS.items() for name in names}
    for name in [wanted] if wanted in panels else panels:
        app.command(rich_help_panel=panels[name])(getattr(import_module(f"hitherto.commands.{name}"), name))
    return app


def _ignore_service_links() -> None:
    # Kubernetes sets HITHERTO_PORT=tcp://ADDRESS in every pod beside a service named hitherto.
    for name, value in list(os.environ.items()):
        if name.startswith("HITHERTO_") and name.endswith("_PORT") and value.startswith(_LINKS):
            del os.environ[name]


def _keep_freed_memory() -> None:
    """glibc would hand each batch's arrays back to the system, which must then clear them again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def main() -> None:
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # its idle threads would spin through the start
    if sys.argv[1:2] != ["worker"]:
        _keep_freed_memory()
    gc.set_threshold(50_000)  # imports and batches make many objects, and few cycles
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that partial files are removed
    try:
        application(*sys.argv[1:2])(prog_name="hitherto")
    except HithertoError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    finally:
        gc.freeze()  # or exiting would first search every module for cycles
