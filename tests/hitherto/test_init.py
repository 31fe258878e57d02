import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from hitherto.cli import application
from stream_app.errors import InputError
from stream_app.spec import load_spec

ROWS = 400
RANDOM = np.random.default_rng(0)
EXPORT = pl.DataFrame(
    {
        "Order ID": range(ROWS),
        "Order date": pl.from_epoch(pl.Series(1_704_067_200 + 7000 * np.arange(ROWS))).dt.to_string(
            "%d/%m/%Y"
        ),
        "Clock": [f"{hour}:30" for hour in RANDOM.integers(0, 24, ROWS)],
        "Shop ID": RANDOM.integers(0, 9, ROWS),
        "Customer no.": RANDOM.integers(0, 40, ROWS),
        "Amount": [f"{cents // 100},{cents % 100:02} €" for cents in RANDOM.integers(1, 9999, ROWS)],
        "Score": RANDOM.integers(0, 100, ROWS),
        "Channel": RANDOM.choice(["web", "app", ""], ROWS),
        "Fraud?": RANDOM.choice(["Yes", "No"], ROWS, p=[0.2, 0.8]),
    }
)


def hitherto(*words):
    return CliRunner().invoke(application(), list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def init(tmp_path, monkeypatch):
    """Draft a spec, and show that it replays every row."""
    monkeypatch.chdir(tmp_path)

    def run(frame, *options):
        frame.write_csv("in.csv", separator=";")
        run.said = hitherto("init", "in.csv", "-o", "spec.toml", "--force", *options).stdout
        hitherto("replay", "in.csv", "--spec", "spec.toml", "-o", "out.parquet")
        assert pl.read_parquet("out.parquet").height == frame.height
        return load_spec("spec.toml")

    return run


def test_a_spreadsheet_export_gets_a_working_spec(init):
    spec = init(EXPORT, "--label-delay", "7d")
    assert (spec.events.id, spec.events.label, spec.model.amount) == ("Order_ID", "Fraud", "Amount")
    assert (spec.events.time.fields, spec.events.time.format) == (("Order_date", "Clock"), "%d/%m/%Y %H:%M")
    assert spec.input.decimal == ","
    assert spec.fields["Channel"].optional
    assert {"Customer_no_count_1h", "Customer_no_seen_Shop_ID", "Shop_ID_fraud_rate_7d"} < set(
        spec.model.inputs
    )
    assert not {"Order_ID", "Customer_no", "Shop_ID"} & set(spec.model.inputs)


def test_copies_of_the_label_are_left_out_and_named(init):
    fraud = pl.col("Fraud?") == "Yes"
    spec = init(
        EXPORT.with_columns(
            refunded=fraud ^ (pl.int_range(ROWS) % 50 == 0),
            outcome=pl.when(fraud).then(pl.lit("closed")).otherwise(pl.lit("open")),
            case_id=pl.when(fraud).then(pl.int_range(ROWS)),
            loss=pl.when(fraud).then(pl.col("Score") + 1).otherwise(0),
        )
    )
    for column in "refunded", "outcome", "case_id", "loss":
        assert column not in spec.fields
        assert f"{column}: looks like a copy of the label" in init.said
        assert f"{column}: looks like a copy of the label" in spec.text


def test_rounded_ids_are_no_key(init):
    spec = init(EXPORT.with_columns(card_id=pl.lit("3.48702E+14")))
    assert "card_id" not in spec.fields
    assert "card_id: a spreadsheet has rounded" in init.said


@pytest.mark.parametrize(
    ("frame", "answer"),
    [
        (EXPORT.head(30), ["--time-format", "%d/%m/%Y %H:%M"]),
        (EXPORT.with_columns(pl.col("Order date").alias("Payment date")), ["--time", "payment_date"]),
        (
            EXPORT.drop("Order date").with_columns(time=pl.int_range(ROWS)).drop("Clock"),
            ["--time-unit", "1m"],
        ),
        (EXPORT.with_columns(chargeback=pl.col("Fraud?").reverse()), ["--label", "chargeback"]),
        (EXPORT.drop("Fraud?"), ["--no-label"]),
        (EXPORT.with_columns(pl.col("Fraud?").replace({"Yes": "ja", "No": "nein"})), ["--fraud", "ja"]),
        (EXPORT.with_columns(Amount=pl.lit("1.234")), ["--decimal", ","]),
        (EXPORT.rename({"Amount": "Net amount", "Score": "Fee amount"}), ["--amount", "Net amount"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_where_it_cannot_tell_it_asks_and_the_answer_works(init, frame, answer):
    with pytest.raises(InputError, match=f"cannot tell.*{answer[0]}"):
        init(frame)
    init(frame, *answer)


def test_column_names_stay_text(init):
    names = ['x"\n[derived]\ny = "1', "select", "Customer_no_count_1h", "1st \x1b[31m", "金額"]
    frame = EXPORT.with_columns(pl.col("Score").alias(name) for name in names)
    frame.write_parquet("in.parquet")
    said = hitherto("init", "in.parquet", "-o", "spec.toml").stdout
    hitherto("replay", "in.parquet", "--spec", "spec.toml", "-o", "out.parquet")
    assert "y" not in load_spec("spec.toml").derived
    assert "\x1b" not in said


def test_nested_json(tmp_path):
    frame = EXPORT.select(
        ts=1_704_067_200_000 + pl.int_range(ROWS), payer=pl.struct(id="Shop ID"), label="Fraud?"
    )
    frame.write_ndjson(tmp_path / "in.jsonl")
    hitherto("init", tmp_path / "in.jsonl", "-o", tmp_path / "spec.toml")
    spec = load_spec(tmp_path / "spec.toml")
    assert spec.input.columns == {"payer_id": "payer.id"}
    assert "payer_id_count_1h" in spec.history


def test_an_edited_spec_is_not_replaced_unasked(init):
    init(EXPORT)
    with pytest.raises(InputError, match="--force"):
        hitherto("init", "in.csv", "-o", "spec.toml")


@pytest.mark.parametrize(
    ("name", "label", "keys", "left_out"),
    [
        ("handbook/transactions.parquet", "TX_FRAUD", {"CUSTOMER_ID", "TERMINAL_ID"}, "TX_FRAUD_SCENARIO"),
        ("paysim/all_frauds_743_steps.csv", "isFraud", {"nameOrig", "nameDest"}, "isFlaggedFraud"),
        ("paysim/steps_1_119_sample.csv", "isFraud", {"nameOrig", "nameDest"}, "isFlaggedFraud"),
        (
            "cloudwalk/transactional-sample.csv",
            "has_cbk",
            {"user_id", "card_number", "merchant_id", "device_id"},
            "",
        ),
        ("card_excel/card_transactions.csv", "status", {"postcode"}, "card_id"),
    ],
)
def test_the_public_sets_need_no_option(shared, tmp_path, name, label, keys, left_out):
    hitherto("init", shared / "data" / name, "-o", tmp_path / "spec.toml")
    spec = load_spec(tmp_path / "spec.toml")
    assert spec.events.label == label
    assert {feature.by for feature in spec.history.values()} == keys
    assert left_out not in spec.fields


def test_a_totals_row_makes_no_field_optional_and_serial_dates_are_named(tmp_path):
    (tmp_path / "in.csv").write_text(EXPORT.write_csv() + "Total" + "," * (EXPORT.width - 1))
    hitherto("init", tmp_path / "in.csv", "-o", tmp_path / "spec.toml")
    assert not load_spec(tmp_path / "spec.toml").fields["Shop_ID"].optional
    EXPORT.with_columns(pl.lit(45322.5).alias("Order date")).drop("Clock").write_csv(tmp_path / "in.csv")
    with pytest.raises(InputError, match="serial date"):
        hitherto("init", tmp_path / "in.csv", "-o", tmp_path / "other.toml")
