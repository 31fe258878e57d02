import json

import polars as pl
import pytest

from hitherto.training.files.rejects import Rejects
from hitherto.training.replay import read_events
from stream_app.batch.columns import concat, to_frame
from stream_app.spec import parse_spec

SPEC = """
[events]
time = {time}
label = "fraud"
{events}
[fields]
account = "id"
amount = "number"
note = "text?"
{more}
"""


class Reader:
    """Reads sources with a small spec, and keeps what was rejected."""

    def __init__(self, folder):
        self.folder = folder

    def spec(self, more="", time='"at"', events=""):
        return parse_spec(SPEC.format(more=more, time=time, events=events))

    def file(self, content, name="in.csv"):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def __call__(self, source, more="", references=None, **parts):
        source = self.file(source) if isinstance(source, str | bytes) else source
        with Rejects(beside=self.folder / "out.csv") as self.rejects:
            batches = read_events(source, self.spec(more, **parts), references, rejects=self.rejects)
            events = to_frame(concat(list(batches)), {})
        return events.with_columns(seconds=pl.col("_time") / 1e6)

    @property
    def rejected(self):
        lines = self.rejects.path.read_text().splitlines() if self.rejects.path.exists() else []
        return {row["line"]: row["reason"] for row in map(json.loads, lines)}


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)
