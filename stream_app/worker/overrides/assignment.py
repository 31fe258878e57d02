"""Reading a worker's roles out of what Faust's assignor sent it."""

import json
import zlib

Partitions = set[tuple[str, int]]


def roles_in(user_data: bytes | None) -> tuple[Partitions, Partitions]:
    """The partitions that it owns, and those for which it stands by."""
    assignment = json.loads(zlib.decompress(user_data))["assignment"] if user_data else {}
    active, standby = (
        {(topic, number) for topic, numbers in assignment.get(role, {}).items() for number in numbers}
        for role in ("actives", "standbys")
    )
    return active, standby
