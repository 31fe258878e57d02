"""How far the stream's time has advanced. State is dropped by it, so no one wrong clock may move it.

Each block of transactions proposes the time that all but a few of them have reached. It is believed if the
traffic has walked there: along a *track* with no gap of more than a day, on which two accounts have got that
far. Otherwise it is doubted, while a rival track follows the traffic. The rival takes over once it has
covered `max_delay`, and any doubt ends after about a million transactions, which bounds the state.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_app.batch.columns import (
    AT,
    STREAM,
    TRANSACTION,
    UNTIMED,
    Columns,
    Flags,
    Numbers,
    keys_of,
    length,
)
from stream_app.batch.jit import int64, kernel, subroutine
from stream_app.batch.keys import Keys
from stream_app.engine.arena import copy
from stream_app.engine.hashing import row_hash
from stream_app.errors import StateDamaged
from stream_app.spec import TEXT_KINDS, Spec

# Columns for History, which the journal records. The last two are left out where they would say nothing.
CLOCK = "_clock"  # a key's own events fold its history no further than this
SETTLED = "_settled"  # idle keys are dropped by this. It never goes back, and is usually CLOCK
PUNCTUAL = "_punctual"  # 1 where a transaction is on time, so that an event far ahead of it is the wrong one

BLOCK, STRAGGLERS, BLOCKS_OF_DOUBT = 256, 15, 4096
_DAY_US = 86400e6
_MOST_IDS = 52  # bits of a float

# The state: the time that is believed, counts of transactions and doubted blocks, and the earliest times of
# this block. Release 0.1.0 stored no more than that.
_BELIEVED, _SEEN, _DOUBTED, _EARLIEST = range(4)
_PROPOSED = _EARLIEST + STRAGGLERS
_FIRST_WORDS = _PROPOSED + 1
_CLOCK, _SETTLED = range(_FIRST_WORDS, _FIRST_WORDS + 2)
_NEWEST, _OLDEST, _START = range(_SETTLED + 1, _SETTLED + 4)  # of any event; and where the track began
_PREVIOUS, _HALFWAY = range(_START + 1, _START + 3)  # proposed by the last block, and halfway through a doubt
_LEAPT, _RIVAL_BLOCKS, _TRACKS = range(_HALFWAY + 1, _HALFWAY + 4)
# A track: its latest time (+inf until it has one; -inf if not in use), the latest that two accounts have
# reached, the time that it has covered, a bit for each id that has varied, and a hash of each id at its tip.
_TIP, _FRONT, _COVERED, _VARIED, _OWNER = range(5)


class _Rules(NamedTuple):
    lateness_us: float
    max_delay_us: float
    shared: bool  # the spec has several keys, so one account's events can reach another's features


class Clock:
    def __init__(self, spec: Spec) -> None:
        keys = {key for one in spec.history.values() for key in (one.key, one.lookup)}
        fields = spec.closure(name for key in keys for name in key) & spec.fields.keys()
        # A category names no account. It has a place, since stored state outlives its becoming an id.
        texts = sorted(name for name in fields if spec.kinds[name] in TEXT_KINDS)[:_MOST_IDS]
        self._accounts = [name if spec.kinds[name] == "id" else None for name in texts]
        self._rules = _Rules(float(spec.events.lateness.us), float(spec.events.max_delay.us), len(keys) > 1)
        self._timely = np.array(
            [name not in spec.reference for name in spec.streams]
        )  # they fold by the clock
        self._state = self._completed(np.array([-np.inf, 0, 0, *[np.inf] * (STRAGGLERS + 1)]))

    def stamp(self, batch: Columns) -> Columns:
        """The columns that History needs, for the next events of the stream."""
        accounts = np.zeros((len(self._accounts), length(batch), 2), np.uint64)
        for number, name in enumerate(self._accounts):
            if name and name in batch:
                accounts[number] = keys_of(batch[name])
        out = np.empty((3, length(batch)))
        unsettled, punctual = _tick(
            self._state, self._rules, self._timely, batch[STREAM], batch[AT], accounts, out
        )
        columns = {CLOCK: out[0]}
        if unsettled:
            columns[SETTLED] = out[1]
        if punctual:
            columns[PUNCTUAL] = out[2]
        return columns

    def record(self) -> bytes:
        return self._state.tobytes()

    def restore(self, record: bytes) -> None:
        if len(record) not in (8 * _FIRST_WORDS, self._state.nbytes):
            raise StateDamaged("the stored stream clock is missing or has the wrong length")
        words = np.frombuffer(record).copy()
        if np.isnan(words).any() or words[_BELIEVED] == np.inf or not 0 <= words[_SEEN] < 2**53:
            raise StateDamaged("the stored stream clock is unreadable")
        self._state = self._completed(words) if len(words) == _FIRST_WORDS else words

    def _completed(self, first: Numbers) -> Numbers:
        """The whole state, from its first words. The traffic is at least as far as this block proposes."""
        now, block, leapt = first[_BELIEVED], first[_EARLIEST:], first[_DOUBTED] > 0
        reached = max(now, block[-1]) if now > -np.inf and block[-1] < np.inf else now
        rest = [now, now, -np.inf, block[0], np.inf, now, np.inf, leapt, 0]
        track, rival = ([now, now], [np.inf, reached]) if leapt else ([np.inf, reached], [-np.inf, -np.inf])
        unused = [0, 0, *[-1] * len(self._accounts)]
        state = np.array([*first, *rest, *track, *unused, *rival, *unused])
        state[_SEEN] += BLOCK * (now > -np.inf)
        return state


@kernel
def _tick(
    state: Numbers,
    rules: _Rules,
    timely: Flags,
    streams: Numbers,
    times: Numbers,
    accounts: Keys,
    out: Numbers,
) -> tuple[bool, bool]:
    """Fill in the three columns, and say whether the last two are needed."""
    lateness, max_delay, shared = rules
    middle, gap = _TRACKS + _OWNER + len(accounts), max(lateness, _DAY_US)
    track, rival = state[_TRACKS:middle], state[middle:]
    unsettled = any_punctual = False
    for row in range(len(times)):
        time, punctual = times[row], False
        if timely[int(streams[row])] and time > UNTIMED:
            if state[_SETTLED] == -math.inf and time + max_delay < state[_START] < math.inf:
                _start_again(state, track, rival, lateness)
            state[_OLDEST], state[_NEWEST] = min(state[_OLDEST], time), max(state[_NEWEST], time)
        if streams[row] == TRANSACTION:
            on_track = _follow(track, time, accounts, row, lateness, gap)
            on_track |= rival[_TIP] > -math.inf and _follow(rival, time, accounts, row, lateness, gap)
            state[_START] = min(state[_START], track[_TIP])
            # History older than the clock may be folded, and a few transactions are no evidence of the time.
            if shared and on_track and state[_SEEN] > STRAGGLERS:
                punctual = state[_CLOCK] <= time + lateness < state[_NEWEST]
        out[0, row], out[1, row], out[2, row] = state[_CLOCK], state[_SETTLED], punctual
        unsettled |= state[_CLOCK] != state[_SETTLED]
        any_punctual |= punctual
        if streams[row] == TRANSACTION and _fills_block(state, time):
            _judge(state, track, rival, max_delay, gap, shared)
    return unsettled, any_punctual


@subroutine
def _start_again(state: Numbers, track: Numbers, rival: Numbers, lateness: float) -> None:
    """An event long before a young stream began may be the first with the right time."""
    if state[_CLOCK] - lateness <= state[_OLDEST]:  # nothing can have been folded
        state[_CLOCK] = -math.inf
    state[_BELIEVED], state[_START] = -math.inf, math.inf
    if rival[_FRONT] == -math.inf:  # or it is the wrong one, and the traffic goes on where it was
        copy(track, int64(0), rival, int64(0), len(track))
        rival[_COVERED] = state[_RIVAL_BLOCKS] = 0.0
    _reset(track, math.inf, -math.inf, 0.0)


@subroutine
def _reset(track: Numbers, tip: float, front: float, covered: float) -> None:
    track[_TIP], track[_FRONT], track[_COVERED], track[_VARIED] = tip, front, covered, 0.0
    for at in range(_OWNER, len(track)):
        track[at] = -1.0


@subroutine
def _follow(track: Numbers, time: float, accounts: Keys, row: int, lateness: float, gap: float) -> bool:
    """Extend the track by a transaction, and say whether that is within the lateness of its tip."""
    tip, front = track[_TIP], track[_FRONT]
    leads = tip < time <= tip + gap
    stranger, varied = True, int(track[_VARIED])
    for field in range(len(accounts)):
        if accounts[field, row, 1] != 0 and tip < math.inf:
            differs = row_hash(accounts[field], row) != track[_OWNER + field]
            stranger &= differs
            varied |= differs << field
    if stranger and front < min(time, tip) and tip < math.inf:
        track[_FRONT] = min(time, tip)
        track[_COVERED] += min(track[_FRONT] - front, gap)
    if stranger or varied != track[_VARIED]:
        leads |= front <= time + lateness < tip and front + lateness < tip  # one account had run ahead
    track[_VARIED] = varied
    guessed = tip == math.inf and front > -math.inf  # one transaction does not show where the traffic is
    if leads:
        track[_TIP] = tip = max(time, front)
        for field in range(len(accounts)):
            track[_OWNER + field] = row_hash(accounts[field], row)
    return time <= tip <= time + lateness and not guessed


@subroutine
def _fills_block(state: Numbers, time: float) -> bool:
    if time < state[_PROPOSED]:
        at = _PROPOSED
        while at > _EARLIEST and state[at - 1] > time:
            state[at] = state[at - 1]
            at -= 1
        state[at] = time
    state[_SEEN] += 1
    return int(state[_SEEN]) % BLOCK == 0


@subroutine
def _judge(
    state: Numbers, track: Numbers, rival: Numbers, max_delay: float, gap: float, shared: bool
) -> None:
    """Believe or doubt the time that a full block proposes."""
    time, step = state[_PROPOSED], state[_PROPOSED] - state[_PREVIOUS]
    for at in range(_EARLIEST, _FIRST_WORDS):
        state[at] = math.inf
    leapt = max_delay < time - state[_BELIEVED] < math.inf and (state[_LEAPT] != 0 or step > max_delay)
    state[_PREVIOUS], state[_LEAPT] = time, leapt
    settles = state[_SETTLED] > -math.inf or state[_SEEN] >= BLOCK * BLOCKS_OF_DOUBT

    if leapt or time > track[_FRONT]:
        if not (shared or leapt) and time <= track[_TIP]:  # a lone account folds only its own history
            state[_CLOCK] = max(state[_CLOCK], time)
        wins = _rival_wins(state, rival, time, step < -gap, max(max_delay, gap), gap) and not leapt
        state[_DOUBTED] += 1
        if state[_DOUBTED] == BLOCKS_OF_DOUBT // 2:
            state[_HALFWAY] = time
        if state[_DOUBTED] >= BLOCKS_OF_DOUBT:  # the last blocks may happen to be wrong ones
            time, wins = min(time, state[_HALFWAY]), state[_RIVAL_BLOCKS] >= BLOCKS_OF_DOUBT // 2
        elif not wins:
            return
        if wins:
            copy(rival, int64(0), track, int64(0), len(track))
            _reset(rival, -math.inf, -math.inf, 0.0)
        settles = True
    else:
        _reset(rival, -math.inf, -math.inf, 0.0)

    state[_DOUBTED] = state[_LEAPT] = 0.0
    state[_BELIEVED] = max(state[_BELIEVED], time)
    state[_CLOCK] = max(state[_CLOCK], time)
    if settles or state[_BELIEVED] - state[_START] >= max_delay:
        state[_SETTLED] = state[_BELIEVED]


@subroutine
def _rival_wins(state: Numbers, rival: Numbers, time: float, fell: bool, needed: float, gap: float) -> bool:
    """Move the rival to where a doubted block is, and say whether it has covered the time needed."""
    state[_RIVAL_BLOCKS] += 1
    if fell or time > rival[_TIP]:  # what was covered before a gap counts, but is never enough
        _reset(rival, math.inf, time, 0.0 if fell else min(rival[_COVERED], needed - gap))
        state[_RIVAL_BLOCKS] = 0.0
        return False
    return time <= rival[_FRONT] and rival[_COVERED] >= needed
