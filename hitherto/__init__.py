"""A streaming fraud scorer whose live features equal its training features.

The names below are imported on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stream_app.errors import HithertoError, InputError, SpecError

if TYPE_CHECKING:
    from hitherto.api import audit, load, replay, score, train
    from hitherto.stream import Stream
    from hitherto.training.simulate import simulate
    from stream_app.model import Model
    from stream_app.spec import load_spec, parse_spec

_HOMES = {
    **dict.fromkeys(["audit", "load", "replay", "score", "train"], "hitherto.api"),
    **dict.fromkeys(["load_spec", "parse_spec"], "stream_app.spec"),
    "Model": "stream_app.model",
    "Stream": "hitherto.stream",
    "simulate": "hitherto.training.simulate",
}
__all__ = ["HithertoError", "InputError", "SpecError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hitherto' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
