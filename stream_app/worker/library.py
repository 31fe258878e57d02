"""The models that a worker may load: those at the paths that its operator gave it, and no others."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from stream_app.columns import AT, STREAM, TIME, Columns, Text, concat, decode, encode, take
from stream_app.engine import Engine
from stream_app.errors import InputError
from stream_app.messages import Decoder, encode_events, encode_scores
from stream_app.model import Model, read_manifest
from stream_app.rocks import RocksStore
from stream_app.scorer import Scorer
from stream_app.spec import TEXT_KINDS, TRANSACTIONS
from stream_app.web.observer import SENT, Observer
from stream_app.worker.records import Serving

log = logging.getLogger(__name__)

KEPT = 8  # models in memory
WARM_UP_ROWS = 2048


class Library:
    """Each path is a model folder, or a folder of them to which models may be added at any time."""

    def __init__(self, paths: Sequence[Path], loaded: Model | None = None) -> None:
        self._paths, self._loaded = paths, loaded
        self.model = lru_cache(KEPT)(self._model)
        self.scorer = lru_cache(KEPT)(self._scorer)

    def _model(self, checksum: str) -> Model:
        if self._loaded and self._loaded.checksum == checksum:
            return self._loaded
        path = next((path for found, path in self._catalogue() if found == checksum), None)
        if path is None:
            raise InputError(
                f"model {checksum[:12]} is not at --model or in a --models folder here: copy it into one"
            )
        if (model := Model.load(path)).checksum != checksum:
            raise InputError(f"the model {path} changed while it was being read")
        return model

    def _scorer(self, serving: Serving) -> Scorer:
        shadow = self.model(serving.shadow) if serving.shadow else None
        scorer = Scorer(self.model(serving.model), shadow)
        _warm_up(scorer)
        return scorer

    def scorer_or_first(self, serving: Serving) -> Scorer:
        """As `scorer`, except that a shadow which cannot be loaded here does not stop the serving model."""
        first = self.scorer(Serving(serving.model))
        try:
            return self.scorer(serving) if serving.shadow else first
        except Exception:
            log.warning("scoring without the shadow model", exc_info=True)
            return first

    def _catalogue(self) -> Iterator[tuple[str, Path]]:
        for path in self._paths:
            for folder in path, *sorted(path.glob("[!.]*/")):
                with suppress(InputError):
                    yield read_manifest(folder).checksum, folder


def _warm_up(scorer: Scorer) -> None:
    """Take made-up events down the whole path, so that no real one waits for a kernel to load or compile."""
    spec = scorer.model.spec
    numbers = np.arange(1.0, WARM_UP_ROWS + 1)
    times = 1.6e15 + numbers * 1e6
    made_up: Columns = {TIME: times, AT: times, STREAM: np.zeros(WARM_UP_ROWS)}
    for name, field in spec.fields.items():
        if field.kind in TEXT_KINDS:
            made_up[name] = Text.of(
                [str(row if name == spec.events.id else row % 7) for row in range(WARM_UP_ROWS)]
            )
        else:
            made_up[name] = {"time": times, "bool": numbers % 2}.get(field.kind, numbers)
    events = concat([made_up, Decoder(spec).decode(encode_events(spec, TRANSACTIONS, made_up)).batch])
    with RocksStore.temporary() as store:
        for half in slice(1, None, 2), slice(0, None, 2):  # the second engine reads what the first stored
            engine = Engine(spec, store)
            rows, _ = engine.process(decode(encode(take(events, half))))
            engine.checkpoint()
    for batch in rows, take(rows, slice(1)):
        scored = scorer.score(batch)
        encode_scores(spec, scorer.model.id, scored)
        Observer("", scorer).scored(scored | {SENT: scored[TIME]})
    with suppress(Exception):  # a model may refuse made-up values
        scorer.model.explain(take(rows, slice(1)))
    scorer.shadow_failures = 0
