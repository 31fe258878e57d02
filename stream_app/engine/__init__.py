"""Ordered events in, strictly prior features out. Nothing here knows Kafka, RocksDB or the wall clock."""

from stream_app.engine.engine import Engine, derive
from stream_app.engine.history import History
from stream_app.engine.ledger import CAUSE, ROW
from stream_app.engine.parts import join, pack
from stream_app.engine.sequencer import Sequencer
from stream_app.engine.store import Change, Store, differences
