"""The models that a worker may load: those at the paths that its operator gave it, and no others."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from stream_app.errors import InputError, require_local
from stream_app.model import Model, read_manifest
from stream_app.model.folder import NoModel
from stream_app.scoring.scorer import Scorer

log = logging.getLogger(__name__)

KEPT = 8  # models in memory
NAMED = 5  # unreadable folders in one message


class ModelCatalog:
    """Each path is a model folder, or a folder of them to which models may be added at any time."""

    def __init__(
        self, paths: Sequence[Path], loaded: Model | None = None, prepare: Callable[[Scorer], object] = id
    ) -> None:
        for path in paths:
            require_local(path, "a model folder")
        self._paths, self._loaded, self._prepare = paths, loaded, prepare
        self.model = lru_cache(KEPT)(self._model)
        self.scorer = lru_cache(KEPT)(self._scorer)

    def _model(self, checksum: str) -> Model:
        if self._loaded and self._loaded.checksum == checksum:
            return self._loaded
        copies, unreadable = [], []
        for path in self._folders():
            try:
                if read_manifest(path).checksum == checksum:
                    copies.append(path)
            except NoModel:
                continue
            except InputError as error:
                unreadable.append(str(error))
        failures = []
        for path in copies:
            try:
                if (model := Model.load(path)).checksum == checksum:
                    return model
                failures.append(f"the model {path} changed while it was being read")
            except InputError as error:
                failures.append(str(error))
        if failures:
            raise InputError(f"model {checksum[:12]} is here but cannot be opened: {failures[0]}")
        if unreadable:
            raise InputError(
                f"model {checksum[:12]} is in no folder that can be read here, and {len(unreadable)} cannot: "
                + "; also, ".join(unreadable[:NAMED])
            )
        raise InputError(
            f"model {checksum[:12]} is not at --model or in a --models folder here: copy it into one"
        )

    def _scorer(self, model: str, shadow: str | None) -> Scorer:
        scorer = Scorer(self.model(model), self.model(shadow) if shadow else None)
        self._prepare(scorer)
        return scorer

    def scorer_or_first(self, model: str, shadow: str | None) -> Scorer:
        """As `scorer`, except that a shadow which cannot be loaded here does not stop the serving model."""
        first = self.scorer(model, None)
        try:
            return self.scorer(model, shadow)
        except Exception:
            log.warning("scoring without the shadow model", exc_info=True)
            return first

    def _folders(self) -> Iterator[Path]:
        for path in self._paths:
            yield path
            yield from sorted(path.glob("[!.]*/"))
