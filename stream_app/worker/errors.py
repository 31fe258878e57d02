"""The ways in which a stage stops."""

from stream_app.errors import HithertoError


class Halted(HithertoError):
    """Going on would skip or miscount events. The worker exits with this reason."""


class OffsetGone(Halted):
    """The broker no longer has the offset that we were about to read."""


class CommitUncertain(Exception):
    """A transaction may or may not have committed. The stage forgets its memory and recovers from Kafka."""
