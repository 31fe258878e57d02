"""Numbers for the strings that `last` and reference data must give back, since timelines hold numbers."""

from math import nan

import numpy as np

from stream_app.columns import Numbers, Text
from stream_app.engine.store import CODE_TO_TEXT, TEXT_TO_CODE, Change, Store
from stream_app.packed import Run, run_of

_BYTES_PER_ENTRY = 200


class Dictionary:
    def __init__(self, store: Store | None) -> None:
        self._store = store
        counter = dict(store.scan(CODE_TO_TEXT, 1)).get(CODE_TO_TEXT) if store else None
        self._count = int.from_bytes(counter or b"")
        self._changes: list[Change] = []
        self.evict()

    def evict(self) -> None:
        self._codes: dict[str | None, float] = {None: nan}
        self._texts: dict[float, str] = {}
        self._all_cached = self._count == 0
        self.nbytes = 0

    def encode(self, column: Text, wanted: np.ndarray) -> Numbers:
        """Codes for the wanted rows; NaN for the others and for missing values."""
        texts = column[wanted].to_list()
        if new := [text for text in dict.fromkeys(texts) if text is not None and text not in self._codes]:
            names = [TEXT_TO_CODE + key.tobytes() for key in Text.of(new).keys]
            for text, name, code in zip(new, names, self._get(names), strict=True):
                if code is None:
                    self._count += 1
                    code = self._count.to_bytes(8)
                    self._changes += [(name, code), (CODE_TO_TEXT + code, text.encode())]
                self._remember(text, int.from_bytes(code))
        codes = np.full(len(column), nan)
        codes[wanted] = [self._codes[text] for text in texts]
        return codes

    def decode(self, codes: Numbers, default: str | None) -> Text:
        """A negative code is the default."""
        listed = np.nan_to_num(codes).tolist()
        if absent := [int(code) for code in set(listed) if code > 0 and code not in self._texts]:
            found = self._get([CODE_TO_TEXT + code.to_bytes(8) for code in absent])
            for code, text in zip(absent, found, strict=True):
                self._remember(bytes(text).decode(), code)  # type: ignore[arg-type]
        return Text([self._texts[code] if code > 0 else default if code else None for code in listed])

    def changes(self) -> list[Run]:
        changes, self._changes = self._changes, []
        return [run_of([*changes, (CODE_TO_TEXT, self._count.to_bytes(8))])] if changes else []

    def _get(self, names: list[bytes]) -> list[bytes | None]:
        return self._store.get(names) if self._store and not self._all_cached else [None] * len(names)

    def _remember(self, text: str, code: float) -> None:
        self._codes[text], self._texts[code] = code, text
        self.nbytes += _BYTES_PER_ENTRY + len(text)
