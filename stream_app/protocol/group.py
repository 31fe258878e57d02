"""An app's workers and their roles, as its consumer group records them."""

import json
import zlib
from typing import NamedTuple

from stream_app.kafka.group import assignments
from stream_app.protocol.layout import Layout


class Member(NamedTuple):
    name: str
    active: set[tuple[str, int]]  # the changelog partitions that it owns
    standby: set[tuple[str, int]]


async def members(layout: Layout) -> list[Member]:
    """During a rebalance they have no roles. Faust's assignor writes those as compressed JSON."""
    found = []
    for name, sent in await assignments(layout.cluster, layout.topics.app):
        assignment = json.loads(zlib.decompress(sent))["assignment"] if sent else {}
        active, standby = (
            {(topic, number) for topic, numbers in assignment.get(role, {}).items() for number in numbers}
            for role in ("actives", "standbys")
        )
        found.append(Member(name, active, standby))
    return sorted(found, key=lambda member: member.name)
