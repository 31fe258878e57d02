"""The messages on Kafka: input events in, scores and rejects out."""

from stream_app.messages.decoder import Decoded, Decoder
from stream_app.messages.encoder import (
    MAX_OUTCOME_BYTES,
    Heading,
    Source,
    encode_events,
    encode_reject,
    encode_scores,
    passing_reason,
    refusal_reason,
)
from stream_app.messages.records import CAUSES, MAX_DEPTH, MAX_RECORD_BYTES, Reject, Unreadable
from stream_app.values.scalars import MAX_KEY_BYTES
