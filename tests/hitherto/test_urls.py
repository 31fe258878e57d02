"""Parquet in an object store has the bits of a local file, and a failure there leaves no output."""

import json
import signal
import time
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import hitherto
from hitherto.cli import application
from hitherto.training import export
from hitherto.training.files import columnar, urls
from hitherto.training.files.output import open_output
from hitherto.training.files.sources import data_files, digest_of, tables_in
from hitherto.training.files.store_errors import cause_of
from hitherto.training.files.tables import Wanted
from stream_app.errors import InputError
from stream_app.spec.input import Input
from tests import shop
from tests.object_store import KEY_ID, SECRET, object_store

PAYMENTS = shop.payments(3000)
LOCAL = "payments.parquet", "--reference", "accounts=accounts.parquet"
REMOTE = "s3://data/payments.parquet", "--reference", "accounts=s3://data/accounts.parquet"
NOISE = pl.DataFrame({"x": np.random.default_rng(0).random(1 << 20)})  # 8 MB that do not compress


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("store")) as server:
        server.put("payments.parquet", PAYMENTS)
        server.put("accounts.parquet", shop.accounts())
        yield server


@pytest.fixture(autouse=True)
def folder(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(urls, "RETRIES", 1)
    for name, value in urls._UPLOADS.items():  # so that they end with the test
        monkeypatch.setenv(name, value)
    Path("spec.toml").write_text(f"{shop.SPEC}\n[audit]\naccept = ['amount']")
    for name in "payments.parquet", "accounts.parquet":
        Path(name).write_bytes(store.get(name))


def run(*words):
    result = CliRunner().invoke(application(), words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def replay(source, output):
    return run("replay", source, *LOCAL[1:], "--spec", "spec.toml", "-o", output)


def chunks(source):
    return tables_in(source)[0].read(Wanted(), Input())


def test_replay_score_and_simulate_write_the_bytes_of_a_local_file(store, tmp_path):
    shop.fit_model(tmp_path / "model", trees=2)
    for here, there in [
        *[
            ((name, *LOCAL, *options), (name, *REMOTE, *options))
            for name, *options in (("replay", "--spec", "spec.toml"), ("score", "--model", "model"))
        ],
        [("simulate", "--rows", "2000")] * 2,
    ]:
        run(*here, "-o", "out.parquet")
        assert "s3://data/new/out.parquet" in run(*there, "-o", "s3://data/new/out.parquet").stderr
        assert store.get("new/out.parquet") == Path("out.parquet").read_bytes()
    assert store.keys("new") == ["new/out.parquet"]


def test_init_train_and_audit_find_what_they_find_locally():
    found = []
    for name, words in ("here", LOCAL), ("there", REMOTE):
        run("init", words[0], "-o", f"{name}.toml")
        run("train", *words, "--spec", "spec.toml", "-o", name)
        metrics = json.loads(Path(name, "metrics.json").read_text())
        found.append((Path(f"{name}.toml").read_text(), metrics["data"], metrics["test"], metrics["audit"]))
    assert found[0] == found[1]
    assert json.loads(run("audit", *REMOTE, "--spec", "spec.toml", "--json").stdout)["importances"]
    for file in Path("there").iterdir():
        assert not any(text.encode() in file.read_bytes() for text in (SECRET, KEY_ID, "s3://"))


def test_a_prefix_and_a_pattern_are_read_as_a_folder_is(store):
    keys = ["day=1/a b%20#é[1].parquet", "day=1/late/b.parquet", "day=1-2/c.parquet", "day=2/d.parquet"]
    for key, part in zip(keys, PAYMENTS.iter_slices(750), strict=True):
        store.put(f"days/{key}", part)
    for key in "days/_SUCCESS", "days/_temporary/e.parquet", "days/notes.txt", "days-old/f.parquet":
        store.put(key, b"no data")
    for pattern, places in {
        "": [0, 1, 2, 3],
        "/": [0, 1, 2, 3],
        "/**/*.parquet": [0, 1, 2, 3],
        "/*/*.parquet": [0, 2, 3],
        "/day=?": [0, 1, 3],
        "/day=[2-9]/*": [3],
        f"/{keys[0]}": [0],
    }.items():
        names = [table.name for table in tables_in(f"s3://data/days{pattern}")]
        assert names == [f"s3://data/days/{keys[place]}" for place in places]
    here = hitherto.replay(PAYMENTS, shop.SPEC, references={"accounts": shop.accounts()})
    there = hitherto.replay("s3://data/days", shop.SPEC, references={"accounts": Path("s3://data/acc*")})
    assert_frame_equal(there, here, check_exact=True)


def test_the_types_that_only_the_footer_shows_are_read(store):
    card, far = UUID(int=2**127 + 5), datetime(9999, 12, 31, tzinfo=UTC)
    table = pa.table({"card": pa.array([card.bytes], pa.uuid()), "at": [far]})
    pq.write_table(table, "types.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    (chunk,) = chunks(store.put("types.parquet", Path("types.parquet").read_bytes()))
    assert (chunk.columns["card"].item(), chunk.columns["at"].item().year) == (str(card), 9999)


def test_a_backfill_is_the_same_job_wherever_its_files_are():
    assert list(map(digest_of, data_files(REMOTE[0]))) == list(map(digest_of, data_files(LOCAL[0])))


def test_unsorted_input_starts_the_upload_again_and_rejects_stay_here(store):
    bad = PAYMENTS.reverse().with_columns(amount=pl.when(pl.int_range(pl.len()) != 6).then("amount"))
    bad.write_parquet("bad.parquet")
    replay("bad.parquet", "out.parquet")
    printed = replay(store.put("bad.parquet", bad), "s3://data/day=1/out.parquet").stderr
    assert store.get("day=1/out.parquet") == Path("out.parquet").read_bytes()
    assert store.keys("day=1") == ["day=1/out.parquet"]
    assert f"listed in {(listed := Path('data_day=1_out.parquet.rejects.jsonl'))}" in printed
    assert json.loads(listed.read_text()).items() >= {"file": "s3://data/bad.parquet", "line": 7}.items()
    replay(LOCAL[0], "s3://data/day=1/out.parquet")
    assert not listed.exists()


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        (
            "s3://absent/in.parquet",
            "out.csv",
            "s3://absent/in.parquet cannot be read: the bucket does not exist",
        ),
        ("s3://data/absent.parquet", "out.csv", "s3://data/absent.parquet: no object has this name"),
        ("s3://data/odd/*.orc", "out.csv", "no object has this name, prefix or pattern"),
        ("s3://data/odd/*.txt", "out.csv", "holds no Parquet file"),
        ("s3://data/odd/a.csv", "out.csv", "a.csv: at a URL, only Parquet"),
        ("s3://data/odd", "out.csv", "a.csv: at a URL, only Parquet"),
        ("s3://data/odd/b.parquet", "out.csv", "b.parquet cannot be read as Parquet"),
        ("s3://data//payments.parquet", "out.csv", "expected s3://BUCKET/KEY"),
        ("s3://", "out.csv", "expected s3://BUCKET/KEY"),
        (f"s3://{KEY_ID}:{SECRET}/x@data/in.parquet", "out.csv", "set credentials and endpoint in the env"),
        (LOCAL[0], f"s3://data/out.parquet?sig={SECRET}", "set credentials and endpoint in the env"),
        (f"https://127.0.0.1/in.parquet?sig={SECRET}", "out.csv", "https:// URLs are not supported"),
        (LOCAL[0], "s3://data/out.csv", "at a URL, only Parquet"),
        (LOCAL[0], "s3://data/", "name a .parquet object"),
        ("s3://data/pay*", REMOTE[0], "is also an input"),
    ],
)
def test_a_mistake_is_named(store, source, output, message):
    for name in "a.csv", "b.parquet", "c.txt":
        store.put(f"odd/{name}", b"id,amount\n1,2\n")
    with pytest.raises(InputError, match=message) as caught:
        replay(source, output)
    assert SECRET not in str(caught.value) and len(list(Path().iterdir())) == 3


@pytest.mark.parametrize(
    "words",
    [
        ("train", *LOCAL, "--spec", "spec.toml", "-o", "s3://data/model"),
        ("score", *LOCAL, "--model", "s3://data/model", "-o", "out.csv"),
        ("revise", "s3://data/model", "--spec", "spec.toml", "-o", "model"),
        ("replay", *LOCAL, "--spec", "s3://data/spec.toml", "-o", "out.csv"),
        ("init", LOCAL[0], "-o", "s3://data/spec.toml"),
    ],
)
def test_a_model_or_a_spec_at_a_url_is_refused(words):
    with pytest.raises(InputError, match=r"a (model folder|spec) cannot be at a URL"):
        run(*words)
    assert len(list(Path().iterdir())) == 3


def test_a_missing_bucket_is_found_before_any_row_is_replayed(monkeypatch):
    monkeypatch.setattr(export, "output_frame", lambda *_: pytest.fail("a row was replayed"))
    with pytest.raises(InputError, match=r"cannot write s3://absent/out\.parquet: the bucket does not exist"):
        replay(LOCAL[0], "s3://absent/out.parquet")


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials_are_named_and_not_shown(monkeypatch, variable):
    monkeypatch.setenv(variable, "mistyped")
    for source, output in (REMOTE[0], "out.csv"), (LOCAL[0], "s3://data/out.parquet"):
        with pytest.raises(
            InputError, match=r"parquet( cannot be read)?: the store refuses the credentials \(\w+\)$"
        ):
            replay(source, output)


def test_what_a_store_quotes_is_not_passed_on():
    request = f"Error performing GET https://me:{SECRET}@store.test/a?sig={SECRET} in 1ms - "
    body = (
        f"<Error><Code>Odd</Code><CanonicalRequest>x-amz-security-token:{SECRET}</CanonicalRequest></Error>"
    )
    endings = f"Server returned non-2xx status code: 400 Bad Request: {body}", "HTTP error: lost", body
    assert [cause_of(OSError(request + ending)) for ending in endings] == [
        "the store answers with an error (Odd)",
        "the store at store.test cannot be reached, or the connection was lost",
        "Error performing GET ... in 1ms - ...",
    ]


def test_bad_input_midway_leaves_the_old_object(store):
    PAYMENTS.drop("amount").write_parquet("later.parquet")
    shop.payments(140_000).write_parquet("first.parquet")  # enough for writing to begin
    old = store.put("kept/out.parquet", b"old")
    with pytest.raises(InputError, match=r"later\.parquet has no column 'amount'"):
        run("replay", "first.parquet", "later.parquet", *LOCAL[1:], "--spec", "spec.toml", "-o", old)
    assert store.keys("kept") == ["kept/out.parquet"] and store.get("kept/out.parquet") == b"old"


def test_an_upload_in_parts_appears_whole_or_not_at_all(store):
    url = store.put("parts/out.parquet", b"old")
    with pytest.raises(KeyboardInterrupt), open_output(url) as write:
        for _ in range(8):
            write(NOISE)
        raise KeyboardInterrupt
    assert store.get("parts/out.parquet") == b"old"
    with open_output(url) as write:
        for _ in range(3):
            write(NOISE)
    assert store.client.head("parts/out.parquet")["e_tag"].endswith('-2"')  # the number of parts
    assert pl.read_parquet(store.get("parts/out.parquet")).equals(pl.concat([NOISE] * 3))


def test_a_frozen_server_is_given_up(store, monkeypatch):
    monkeypatch.setattr(urls, "SILENCE_S", 1)
    store.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(InputError, match=f"the store at {store.address} does not answer in time"):
            chunks(REMOTE[0])
    finally:
        store.process.send_signal(signal.SIGCONT)


def test_a_server_lost_midway_is_named_at_once_and_keeps_the_old_object(tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "_PARQUET_SLICE_ROWS", 1000)
    with object_store(tmp_path / "store", "other") as store:  # Polars keeps one client for each bucket
        source, url = store.put("in.parquet", PAYMENTS), store.put("lost/out.parquet", b"old")
        reading = chunks(source)
        assert len(next(reading).lines) == 1000
        lost = f"the store at {store.address} cannot be reached, or the connection was lost"
        with pytest.raises(InputError, match=f"cannot write {url}: {lost}"), open_output(url) as write:
            for _ in range(8):
                write(NOISE)
            store.kill()
            killed_at = time.monotonic()
        with pytest.raises(InputError, match=f"{source} cannot be read: {lost}"):
            next(reading)  # so the rest had not been fetched
        for names in (source, "out.csv"), (LOCAL[0], url):
            with pytest.raises(InputError, match=lost):
                replay(*names)
        assert time.monotonic() - killed_at < 20
        store.start(again=True)
        assert store.keys("lost") == ["lost/out.parquet"] and store.get("lost/out.parquet") == b"old"
