"""What the user has said about a file's columns, and asking for what they must still say."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hitherto.training.draft.survey import Sampled
from stream_app.errors import InputError, nearest
from stream_app.spec.input import Input, simplified


@dataclass
class Options:
    """What the user has said. Names are those of the file's columns."""

    time: Sequence[str] = ()
    time_format: str | None = None
    time_unit: str | None = None
    zone: str | None = None
    label: str | None = None
    unlabelled: bool = False
    label_delay: str | None = None
    label_time: str | None = None
    id: str | None = None
    amount: str | None = None
    keys: Sequence[str] = ()
    input: Input = field(default_factory=Input)


def find(columns: dict[str, Sampled], name: str, option: str) -> Sampled:
    matches = [column for column in columns.values() if simplified(column.name) == simplified(name)]
    if not matches:
        raise InputError(f"{option} {name}: no such column is left; {nearest(name, columns)}")
    return columns.get(name, matches[0])


def take(columns: dict[str, Sampled], name: str, option: str) -> Sampled:
    return columns.pop(find(columns, name, option).name)


def only(candidates: list[Sampled], role: str, advice: str) -> Sampled:
    if len(candidates) == 1:
        return candidates[0]
    names = " or ".join(repr(column.name) for column in candidates)
    raise InputError(f"cannot tell which column is {role}{f' ({names})' if names else ''}; {advice}")
