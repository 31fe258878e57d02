"""Making whole events of follow-ups: each gets its transaction's fields, and takes back the one before it."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
import numpy as np

from stream_app.batch.columns import (
    ASSUMED,
    AT,
    GENUINE,
    HELD,
    OFFSET,
    PARTITION,
    REPORT,
    SERIAL,
    STREAM,
    TIME,
    TRANSACTION,
    UNTIL,
    UNTIMED,
    Column,
    Columns,
    Flags,
    Numbers,
    Text,
    concat,
    keys_of,
    length,
    only,
    take,
    without,
)
from stream_app.engine.clock import CLOCK, PUNCTUAL, SETTLED
from stream_app.engine.ledger.blocks import Blocks
from stream_app.engine.ledger.ledger import Bookmarks, Ledger, id_names
from stream_app.engine.ledger.waiting import MAX_FOR_ONE_ID, Waiting
from stream_app.engine.recent_ids import RecentIds
from stream_app.engine.store import LEDGER, Change, Store
from stream_app.spec import FRAUDS, Role, Spec

ROW = "_row"  # an event's place in the batch that was given; missing if it came in an earlier one
CAUSE = "_cause"  # why it was refused: duplicate, superseded or unknown_id
_FLOOR = "_floor"  # earlier transactions can no longer be found
_STAMPS = {CLOCK, SETTLED, PUNCTUAL, HELD, _FLOOR}  # they belong to a place in the order, not to an event


def refusing(batch: Columns, rows: np.ndarray | list[int], cause: str) -> list[Columns]:
    return [take(batch, np.asarray(rows)) | {CAUSE: Text([cause] * len(rows))}] if len(rows) else []


class FollowUps:
    """Call `join` and then `replace` on each batch, once it has its clock."""

    def __init__(self, spec: Spec, store: Store | None, reported: RecentIds, by_id: bool) -> None:
        """Unless `by_id`, every follow-up repeats its transaction, so those need not be kept."""
        self._spec, self._id, self._reported, self._by_id = spec, str(spec.events.id), reported, by_id
        self.blocks = Blocks(store)
        self.marks = Bookmarks.stored_in(self.blocks)
        self._ledger = Ledger(self.blocks, self.marks, self._id)
        self._waiting = Waiting(self.blocks, self.marks, self._id)
        self._following = np.array([stream.role is Role.FOLLOW_UP for stream in spec.stream.values()])
        self._holds = any(spec.can_withdraw(one.stream) and not one.window for one in spec.history.values())
        self._of_transaction = {*spec.fields, TIME}

    def join(self, batch: Columns, now: float, refused: list[Columns]) -> Columns:
        batch = batch | self._floors(batch[SETTLED if SETTLED in batch else CLOCK])
        following, sources = self._following[batch[STREAM].astype(np.intp)], batch[STREAM] == TRANSACTION
        joined = batch
        if self._by_id and ((self._waiting and sources.any()) or following.any()):
            joined = self._joined(batch, following, sources, now, refused)
        if self._by_id:
            kept = only(batch, {*self._of_transaction, STREAM, PARTITION, OFFSET})
            self._ledger.add(TRANSACTION, kept if sources.all() else take(kept, sources))
        return joined

    def replace(self, batch: Columns, refused: list[Columns]) -> Columns:
        floors, streams = batch.pop(_FLOOR), batch[STREAM].astype(np.intp)
        if not (following := self._following[streams]).any():
            return batch
        batch[SERIAL] = np.where(following, self.marks.serial + following.cumsum(), np.nan)
        self.marks.serial += int(following.sum())
        withdrawals, places, left_out = [], [], []
        for stream in np.unique(streams[following]).tolist():
            rows = np.flatnonzero(streams == stream)
            withdrawn, replacing, causes = self._replace(stream, take(batch, rows), floors[rows])
            if len(replacing):
                stamps = take(only(batch, _STAMPS), rows[replacing])
                withdrawals.append(withdrawn | stamps | {UNTIL: batch[AT][rows[replacing]]})
                places.append(rows[replacing])
            for cause, some in causes.items():
                refused += refusing(batch, rows[some], cause)
                left_out += rows[some].tolist()
        if not withdrawals:
            return without(batch, left_out)
        kept = np.delete(np.arange(length(batch)), left_out)
        order = np.argsort(np.concatenate([*places, kept]), kind="stable")
        return take(concat([*withdrawals, take(batch, kept)]), order)

    def expire(self, now: float) -> Columns | None:
        rows = self._waiting.expire(now - self._spec.events.wait.us / 1e6)
        return rows and rows | {
            CAUSE: Text(["unknown_id"] * length(rows)),
            ROW: np.full(length(rows), np.nan),
        }

    def changes(self) -> list[Change]:
        self._ledger.sweep()
        return [(LEDGER, msgspec.msgpack.encode(self.marks)), *self.blocks.changes()]

    def _floors(self, settled: Numbers) -> Columns:
        marks = self.marks
        floors = np.maximum(settled - self._spec.events.keep.us, marks.floor)
        held = np.maximum(floors, settled[0] if marks.held is None else marks.held)
        marks.floor, marks.held = float(floors[-1]), float(held[-1])
        return {_FLOOR: floors} | ({HELD: held} if self._holds else {})

    def _joined(
        self, batch: Columns, following: Flags, sources: Flags, now: float, refused: list[Columns]
    ) -> Columns:
        """A report that repeats a transaction which is not known stands for it, and is added to `sources`."""
        size, names = length(batch), id_names(batch[self._id])
        involved, later = np.flatnonzero(sources | following).tolist(), np.flatnonzero(following).tolist()
        asked, whole = {names[row] for row in later}, (following & ~np.isnan(batch[TIME])).tolist()
        paid_in = {names[row]: row for row in np.flatnonzero(sources)[::-1].tolist()}
        earlier = dict.fromkeys(names[row] for row in later if paid_in.get(names[row], size) > row)
        awaited, waited = self._waiting.find([names[row] for row in involved] if self._waiting else [])
        found, stored = self._ledger.find(TRANSACTION, list(earlier))
        pool = concat(filter(None, [batch, waited, stored]))
        latest = dict(zip(found, range(size + len(awaited), length(pool)), strict=True))
        waiting = defaultdict(list)
        for row, name in enumerate(awaited, size):
            waiting[name].append(row)

        # Each event that comes out has a row of its own, its transaction's row, and a place in the order.
        joined: list[tuple[int, int, int]] = []
        crowded, times, floors = list[int](), pool[TIME].tolist(), batch[_FLOOR].tolist()
        for row in involved:
            if (name := names[row]) not in asked and name not in waiting:
                continue
            known = name in latest and times[latest[name]] >= floors[row]
            if sources[row] or (whole[row] and not known):
                latest[name], sources[row] = row, True
                joined += [(own, row, row) for own in waiting.pop(name, ())]
            elif known and not whole[row]:
                joined.append((row, latest[name], row))
            elif not whole[row]:
                (waiting[name] if len(waiting[name]) < MAX_FOR_ONE_ID else crowded).append(row)

        refused += refusing(batch, crowded, "unknown_id")
        if released := [own for own, _, _ in joined if own >= size]:
            self._waiting.release(take(pool, np.array(released)))
        if parked := sorted(row for rows in waiting.values() for row in rows if row < size):
            self._waiting.add(take(only(batch, batch.keys() - {*_STAMPS, ROW}), np.array(parked)), now)
        if not (joined or parked or crowded):
            return batch
        alone = np.flatnonzero(~following | whole)
        return self._assembled(pool, alone, np.array(joined, np.intp), refused)

    def _assembled(
        self, pool: Columns, alone: np.ndarray, joined: np.ndarray, refused: list[Columns]
    ) -> Columns:
        sources = np.concatenate([np.column_stack([alone] * 3), joined.reshape(-1, 3)])
        own, transaction, place = sources[np.argsort(sources[:, 2], kind="stable")].T
        batch = {
            name: column[place if name in _STAMPS else transaction if name in self._of_transaction else own]
            for name, column in pool.items()
        }
        by_id, too_old = own != transaction, batch[AT] - batch[TIME] > self._spec.events.keep.us
        for stream in np.unique(batch[STREAM][by_id]).tolist():
            rows = by_id & (batch[STREAM] == stream)
            known = np.where(batch[AT][rows] == UNTIMED, np.nan, batch[AT][rows])
            batch[AT][rows] = self._spec.effective_time(
                self._spec.streams[int(stream)], batch[TIME][rows], known
            )
        refused += refusing(batch, unknown := np.flatnonzero(by_id & too_old), "unknown_id")
        return without(batch, unknown)

    def _replace(
        self, stream: int, rows: Columns, floors: Numbers
    ) -> tuple[Columns, list[int], dict[str, list[int]]]:
        """The follow-ups that are taken back, the row that replaces each, and the rows that are refused."""
        name, assumed = self._spec.streams[stream], rows.get(ASSUMED, floors * np.nan) == 1
        rows = only(rows, {*self._spec.history_fields, TIME, AT, STREAM, GENUINE, SERIAL})
        size, names = length(rows), id_names(rows[self._id])
        found, stored = self._ledger.find(stream, list(dict.fromkeys(names)))
        pool = concat(filter(None, [rows, stored]))
        genuine = pool.get(GENUINE, pool[AT] * np.nan) == 1
        own = [genuine.astype(float)] if name == FRAUDS else only(pool, self._spec.schema(name)).values()
        reported = set(self._reported.add(rows[self._id].keys).tolist()) if stream == REPORT else ()

        standing = dict(zip(found, range(size, length(pool)), strict=True))
        times, ats = pool[TIME].tolist(), pool[AT].tolist()
        withdrawn, replacing, causes = [], [], defaultdict(list)
        for row, (id_name, floor) in enumerate(zip(names, floors.tolist(), strict=True)):
            old = standing.get(id_name)
            if old is None or times[old] < floor:
                old, cause = None, None
                if row in reported:  # too long ago to be replaced
                    cause = "unknown_id" if genuine[row] else "duplicate"
            elif assumed[row] or (ats[row] == ats[old] and _same(own, row, old)):
                cause = "duplicate"
            else:
                cause = "superseded" if ats[row] < ats[old] else None
            if cause:
                causes[cause].append(row)
                continue
            standing[id_name] = row
            if old is not None and not genuine[old]:
                withdrawn.append(old)
                replacing.append(row)
        latest = sorted(row for row in standing.values() if row < size)
        self._ledger.add(stream, rows if len(latest) == size else take(rows, np.array(latest, np.intp)))
        return take(pool, np.array(withdrawn, np.intp)), replacing, causes


def _same(columns: Iterable[Column], first: int, second: int) -> bool:
    return all(np.array_equal(*keys_of(column[np.array([first, second])])) for column in columns)
