import gzip
import zipfile
from datetime import UTC, datetime

import polars as pl
import pytest

from hitherto.training.files.output import open_output
from stream_app.errors import InputError

FRAME = pl.DataFrame(
    {"id": ["007", None], "x": [0.1 + 0.2, None], "at": datetime(2024, 1, 31, 1, 2, 3, 4, UTC)}
)


@pytest.mark.parametrize("name", ["o.parquet", "o.csv", "o.jsonl", "o.csv.gz", "o.jsonl.zip"])
def test_batches_read_back_exactly(tmp_path, name):
    with open_output(tmp_path / name) as write:
        write(FRAME)
        write(FRAME)
        assert not (tmp_path / name).exists()
    data = (tmp_path / name).read_bytes()
    if name.endswith(".gz"):
        data = gzip.decompress(data)
    elif name.endswith(".zip"):
        data = zipfile.Path(tmp_path / name, "o.jsonl").read_bytes()
    read = {"parquet": pl.read_parquet, "csv": pl.read_csv, "jsonl": pl.read_ndjson}[name.split(".")[1]]
    assert read(data, schema=FRAME.schema).rows() == FRAME.rows() * 2
    assert [file.name for file in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["o.parquet", "o.csv"])
def test_a_failure_leaves_the_old_file_alone(tmp_path, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt), open_output(tmp_path / name) as write:
        write(FRAME)
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_failure_of_the_writer_reaches_the_caller(tmp_path):
    with pytest.raises(InputError, match="cannot write"), open_output(tmp_path / "o.csv") as write:
        for _ in range(5):
            write(pl.DataFrame({"nested": [[1]]}))
    assert not any(tmp_path.iterdir())


def test_text_in_csv_is_never_a_formula(tmp_path):
    with open_output(tmp_path / "o.csv") as write:
        write(pl.DataFrame({"name": ["=1+1", "@SUM(A1)", "-2+A1", "+49 30 123", "-5", "a=b"], "x": -1.5}))
    names = pl.read_csv(tmp_path / "o.csv")["name"].to_list()
    assert names == ["'=1+1", "'@SUM(A1)", "'-2+A1", "+49 30 123", "-5", "a=b"]
