"""The files of every stream, as one series of events in the recorded order."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial

import numpy as np

from hitherto.training.files.conventions import Conventions
from hitherto.training.files.convert import FILE, LINE
from hitherto.training.files.events import read_tables, with_others, with_reports
from hitherto.training.files.labels import FileLabels
from hitherto.training.files.order import ORDER, merge, presorted, rebatch, sort
from hitherto.training.files.rejects import Rejects
from hitherto.training.files.sources import STANDARD_INPUT, Source, tables_in
from hitherto.training.files.spool import Spool
from hitherto.training.files.threads import ahead
from hitherto.training.progress import progress
from stream_app.batch.columns import STREAM, Columns, keys_of, length, take
from stream_app.engine import CAUSE
from stream_app.errors import InputError, nearest
from stream_app.messages import refusal_reason
from stream_app.spec import FRAUDS, TRANSACTIONS, Role, Spec

Sources = Source | Sequence[Source]
Streams = Mapping[str, Sources] | None  # the events of other streams than transactions, by name


class Recording:
    def __init__(
        self,
        sources: Sources,
        spec: Spec,
        streams: Streams,
        rejects: Rejects,
        conventions: Conventions | None = None,
    ) -> None:
        self._spec, self._rejects, self._conventions = spec, rejects, conventions
        for name in (given := streams or {}).keys() - spec.streams[1:]:
            raise InputError(
                f"the spec has no stream or reference table {name!r}; {nearest(name, spec.streams[1:])}"
            )
        self._tables = {TRANSACTIONS: tables_in(sources)} | {
            name: tables_in(some) for name, some in given.items()
        }
        self._read = {feature.stream for feature in spec.prior_features.values()}
        self._inline = [name for name in spec.named(Role.FOLLOW_UP) if name in self._read - {FRAUDS, *given}]
        self._tables |= dict.fromkeys(self._inline, self._tables[TRANSACTIONS])
        self.is_live = self._tables[TRANSACTIONS] == [STANDARD_INPUT]
        self.by_id = any(name in self._tables for name in spec.named(Role.FOLLOW_UP))
        self.expected_rows = 0.0  # known from the first batch on
        for name in list(self._tables)[1:]:
            if self.is_live and self._tables[name] == [STANDARD_INPUT]:
                raise InputError(f"standard input holds only transactions; give --stream {name}=FILE")

    def require_every_stream(self) -> None:
        spec = self._spec
        for name in self._read - self._tables.keys():
            if name in spec.reference:
                raise InputError(
                    f"the spec joins reference data {name!r}; give it with --reference {name}=FILE"
                )
            if name != FRAUDS:
                raise InputError(f"the spec reads the stream {name!r}; give it with --stream {name}=FILE")
            if not (spec.events.label_delay or spec.events.label_time):
                raise InputError(
                    "set events.label_delay or events.label_time to say when frauds are known, "
                    f"or give --stream {FRAUDS}=FILE"
                )

    def events(self, hopeful: bool = False, reports: bool = False) -> Generator[Columns]:
        """`hopeful` takes the transactions for sorted. Labels become `reports` also if history needs it."""
        spec, live = self._spec, self.is_live
        read = partial(read_tables, spec=spec, rejects=self._rejects, conventions=self._conventions)
        with closing(Spool()) as spool, ExitStack() as cleanup:
            others, count = {}, 0
            for name in spec.named():
                if name in self._tables and name != TRANSACTIONS:
                    others[name], rows = self._sorted(
                        name, partial(read, self._tables[name], stream=name), spool
                    )
                    count += rows

            def expect(rows: float) -> None:
                self.expected_rows = rows + count

            read = partial(read, stream=TRANSACTIONS, expect=expect, labelled_elsewhere=FRAUDS in others)
            batches: Iterator[Columns] = cleanup.enter_context(closing(read(self._tables[TRANSACTIONS])))
            labels = None
            if FRAUDS in others:
                labels = FileLabels(spec, held := list(others[FRAUDS]))
                others[FRAUDS], batches = iter(held), labels.watching(batches)
            if hopeful and not (live or labels):
                batches = rebatch(presorted(batches))
            elif not live:
                batches, total = sort(batches, spool)
                batches = _counted(batches, cleanup.enter_context(progress("Replaying", total)))
            if (spec.events.label_delay or spec.events.label_time) and (reports or FRAUDS in self._read):
                batches = with_reports(batches, spec, self._rejects)
            if labels:
                batches = map(labels.labelled, batches)
            if others:
                batches = with_others(batches, merge(list(others.values())))
            keyed = (_keyed(batch, spec) for batch in batches)
            # Reading a stream ahead would leave a thread waiting for input after an error.
            yield from keyed if live else ahead(keyed)

    def list_refused(self, refused: Columns) -> None:
        """A repeated follow-up goes unsaid, since a repeated transaction brings one with it."""
        if not length(refused):
            return
        causes = np.array(refused[CAUSE].to_list())
        for number, cause in sorted(
            {*zip(refused[STREAM].astype(int).tolist(), causes.tolist(), strict=True)}
        ):
            stream = self._spec.stream[self._spec.streams[number]]
            if cause == "unknown_id" or stream.role is not Role.FOLLOW_UP:
                rows = take(refused, (refused[STREAM] == number) & (causes == cause))
                names = [self._tables[stream.name][int(file)].name for file in rows[FILE]]
                reason = refusal_reason(self._spec, stream.name, cause) + (
                    ", got" if cause == "unknown_id" else " of"
                )
                self._rejects.add_left_out(
                    "unmatched" if cause == "unknown_id" else "repeated",
                    list(zip(names, map(int, rows[LINE]), strict=True)),
                    [f"{reason} {id!r:.60}" for id in rows[str(stream.id)].to_list()],
                )

    def _sorted(
        self, name: str, read: Callable[..., Iterable[Columns]], spool: Spool
    ) -> tuple[Iterator[Columns], int]:
        try:
            return sort(read(inline=name in self._inline), spool)
        except InputError as error:
            if name not in self._inline:
                raise
            raise InputError(
                f"{error} (the follow-up {name!r} may also come as --stream {name}=FILE)"
            ) from None


def _keyed(batch: Columns, spec: Spec) -> Columns:
    for name in {spec.events.id, *(name for feature in spec.history.values() for name in feature.key)}:
        if name in batch:
            keys_of(batch[name])  # text keeps its keys, so this work moves out of the engine's thread
    return {name: column for name, column in batch.items() if name != ORDER}


def _counted(batches: Iterable[Columns], advance: Callable[[float], None]) -> Iterator[Columns]:
    for batch in batches:
        yield batch
        advance(length(batch))
