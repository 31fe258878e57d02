"""Numbers for the strings that `last` and reference data must give back, since timelines hold numbers."""

from itertools import islice
from math import nan

import numpy as np

from stream_app.batch.columns import Numbers, Text
from stream_app.batch.packed import Run, run_of
from stream_app.engine.store import CODE_TO_TEXT, TEXT_TO_CODE, Change, Store, leading
from stream_app.errors import StateDamaged

_BYTES_PER_ENTRY = 200


class Dictionary:
    def __init__(self, store: Store | None) -> None:
        self._store = store
        counter = leading(store, CODE_TO_TEXT, CODE_TO_TEXT, TEXT_TO_CODE)
        if counter is not None and (len(counter) != 8 or not 0 < int.from_bytes(counter) < 2**53):
            raise StateDamaged("the stored number of strings is unreadable")
        self._count = int.from_bytes(counter or b"")
        self._changes: list[Change] = []
        self._codes: dict[str | None, float] = {None: nan}
        self._texts: dict[float, str] = {}
        self._all_cached = self._count == 0
        self.nbytes = 0

    def evict(self, limit_bytes: int) -> None:
        """If all are saved and they take more than that, forget the quarter that were cached first."""
        while self.nbytes > limit_bytes and not self._changes:
            self._all_cached = False
            for code in list(islice(self._texts, len(self._texts) // 4 + 1)):
                del self._codes[text := self._texts.pop(code)]
                self.nbytes -= _BYTES_PER_ENTRY + len(text)

    def encode(self, column: Text, wanted: np.ndarray) -> Numbers:
        """Codes for the wanted rows; NaN for the others and for missing values."""
        texts = column[wanted].to_list()
        if new := [text for text in dict.fromkeys(texts) if text is not None and text not in self._codes]:
            names = _names(new)
            for text, name, code in zip(new, names, self._get(names), strict=True):
                if code is None:
                    self._count += 1
                    code = self._count.to_bytes(8)
                    self._changes += [(name, code), (CODE_TO_TEXT + code, text.encode())]
                elif len(code) != 8 or not 0 < int.from_bytes(code) <= self._count:
                    raise StateDamaged("a stored string has a code that was never given out")
                self._remember(text, int.from_bytes(code))
        codes = np.full(len(column), nan)
        codes[wanted] = [self._codes[text] for text in texts]
        return codes

    def decode(self, codes: Numbers, default: str | None) -> Text:
        """A negative code is the default."""
        listed = np.nan_to_num(codes).tolist()
        if absent := [code for code in set(listed) if code > 0 and code not in self._texts]:
            self._load(absent)
        return Text([self._texts[code] if code > 0 else default if code else None for code in listed])

    def changes(self) -> list[Run]:
        changes, self._changes = self._changes, []
        return [run_of([*changes, (CODE_TO_TEXT, self._count.to_bytes(8))])] if changes else []

    def _load(self, codes: list[float]) -> None:
        if any(code % 1 or code > self._count for code in codes):
            raise StateDamaged("a stored event has a code that was never given to a string")
        stored = [int(code).to_bytes(8) for code in codes]
        found = self._get([CODE_TO_TEXT + code for code in stored])
        texts = [(text or b"").decode(errors="replace") for text in found]
        if None in found or self._get(_names(texts)) != stored:
            raise StateDamaged("a stored string is missing, or is not the one that its code was given to")
        for text, code in zip(texts, codes, strict=True):
            self._remember(text, code)

    def _get(self, names: list[bytes]) -> list[bytes | None]:
        return self._store.get(names) if self._store and not self._all_cached else [None] * len(names)

    def _remember(self, text: str, code: float) -> None:
        self._codes[text], self._texts[code] = code, text
        self.nbytes += _BYTES_PER_ENTRY + len(text)


def _names(texts: list[str]) -> list[bytes]:
    return [TEXT_TO_CODE + key.tobytes() for key in Text.of(texts).keys]
