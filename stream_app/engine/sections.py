"""The sections of a record, end to end: one for each timeline, with those of pairs last.

section  a tag; for a pair, the two words of its hash; then a body
tag      bits: the section's length, the KIND of its body, and its label: a series, and whether it is a pair's
body     EVENTS: up to a leaf's worth of (time, value); TRIMMED: a summary of folded ones first; TREE: a trunk
"""

from typing import NamedTuple

from numpy import uint64

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import int64, subroutine
from stream_app.engine.arena import Memory, bits, copy, set_bits
from stream_app.engine.records import CHANGED, SECTIONS, STATE, used, with_room

LENGTH, KIND, LABEL_AT = 0xFF, 0x300, 10
EVENTS, TRIMMED, TREE = 0, 0x100, 0x200
PAIR_WORDS = 2

# With these, a record fits in a chunk and in one Kafka record.
MAX_SERIES, MAX_PAIRS = 64, 32


class SectionName(NamedTuple):
    """Which of a record's timelines is meant."""

    label: int  # twice the number of its series, plus one for a pair's
    low: int  # the pair's hash
    high: int


class SectionPlace(NamedTuple):
    record: int
    section: int  # 0 if the record has none of that name


@subroutine
def is_pair(tag: int) -> int:
    return tag >> LABEL_AT & 1


@subroutine
def body(words: Numbers, section: int) -> int:
    return section + 1 + PAIR_WORDS * is_pair(bits(words, section))


@subroutine
def after(words: Numbers, section: int) -> int:
    return section + (bits(words, section) & LENGTH)


@subroutine
def set_kind(arena: Numbers, section: int, kind: int) -> None:
    set_bits(arena, section, bits(arena, section) & ~KIND | kind)


@subroutine
def find(arena: Numbers, record: int, name: SectionName) -> SectionPlace:
    section, end = record + SECTIONS, record + used(arena, record)
    while section < end:
        tag = bits(arena, section)
        if not name.label & 1:
            if tag >> LABEL_AT == name.label:
                return SectionPlace(record, section)
            if is_pair(tag):
                break
        elif (
            tag >> LABEL_AT == name.label
            and bits(arena, section + 1) == name.low
            and bits(arena, section + 2) == name.high
        ):
            return SectionPlace(record, section)
        section += tag & LENGTH
    return SectionPlace(record, int64(0))


@subroutine
def add(memory: Memory, record: int, name: SectionName, last: bool) -> SectionPlace:
    """A section with no events, as the record's last or its first."""
    arena, words = memory.arena, 1 + PAIR_WORDS * (name.label & 1)
    offset = used(arena, record) if last else SECTIONS
    record = shift(memory, record, offset, words)
    set_bits(arena, record + offset, name.label << LABEL_AT | words)
    if name.label & 1:
        set_bits(arena, record + offset + 1, name.low)
        set_bits(arena, record + offset + 2, name.high)
    return SectionPlace(record, record + offset)


@subroutine
def resize(memory: Memory, place: SectionPlace, at: int, words: int) -> SectionPlace:
    """Open a gap of that many words at an address in a section, or remove them if the number is negative."""
    record = shift(memory, place.record, at - place.record, words)
    section = place.section + record - place.record
    set_bits(memory.arena, section, bits(memory.arena, section) + words)
    return SectionPlace(record, section)


@subroutine
def shift(memory: Memory, record: int, offset: int, words: int) -> int:
    """`resize`, at an offset in a record. Returns the record's address."""
    arena, record = memory.arena, with_room(memory, record, words)
    start, end = record + offset, record + used(arena, record)
    if words < 0:
        copy(arena, start - words, arena, start, end - start + words)
    else:
        while end > start:
            end -= 1
            arena[uint64(end + words)] = arena[uint64(end)]
    set_bits(arena, record + STATE, bits(arena, record + STATE) + words | CHANGED)
    return record
