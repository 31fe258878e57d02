import re
from pathlib import Path

import pytest

from stream_app.errors import SpecError
from stream_app.spec import BUILTIN, load_spec, parse_spec

SPEC = """
[events]
id = "transaction_id"
time = "event_time"
label = "is_fraud"
label_delay = "7d"

[fields]
customer_id = "id"
channel = "category?"
amount = "number"

[reference.accounts]
by = "customer_id"
time = "valid_from"
fields = { status = "category" }

[history.mean_30d]
by = "customer_id"
agg = "mean"
of = "amount"
window = "30d"
where = "channel = 'web'"

[history.frauds]
stream = "frauds"
by = "customer_id"
agg = "count"

[derived]
ratio = "amount / (mean_30d + 1)"

[model]
inputs = ["ratio", "status"]
"""


@pytest.mark.parametrize("name", BUILTIN)
def test_builtin_specs_load(name):
    assert load_spec(name).model.inputs


def test_features_know_their_source_fields():
    assert parse_spec(SPEC).sources("ratio") == {"amount", "customer_id", "channel"}


def test_a_spec_saved_on_windows_loads(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC, encoding="utf-8-sig", newline="\r\n")
    assert load_spec(tmp_path / "spec.toml").history_definitions == parse_spec(SPEC).history_definitions


def test_a_derived_key_is_part_of_the_history_definition():
    def definition(sql):
        text = SPEC.replace('of = "amount"', 'of = "net"').replace("[derived]", f'[derived]\nnet = "{sql}"')
        return parse_spec(text).history_definitions["mean_30d"]

    assert definition("amount - 1") == definition("(amount-1.0)") != definition("amount - 2")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"mean"', '"maen"', r"history.mean_30d.agg: 'maen'.*did you mean 'mean'"),
        ("window", "windw", r"history.mean_30d.windw: unknown key; did you mean 'window'"),
        ('"30d"', '"a month"', r"history.mean_30d.window: 'a month' is not a duration"),
        ('"30d"', "30", r"history.mean_30d.window: '30' is not a duration"),
        ('of = "amount"', 'of = "Amont"', r"history.mean_30d: 'Amont'.*did you mean 'amount'"),
        ('of = "amount"', "", r"history.mean_30d: .*needs `of`"),
        ('of = "amount"', 'of = "channel"', r"history.mean_30d.of: mean needs a number"),
        ('of = "amount"', 'of = "is_fraud"', "is the label"),
        ('of = "amount"', 'of = "frauds"', "fields and reference data alone"),
        ("channel = 'web'", "amount", r"history.mean_30d.where: expected a condition"),
        ('"number"', '"numbr"', r"fields.amount: .*did you mean 'number'"),
        ("[fields]", '[fields]\nis_fraud = "bool"', "fields.is_fraud: the label"),
        ("mean_30d + 1", "is_fraud", "derived.ratio: 'is_fraud' is the label"),
        ("mean_30d + 1", "avg(amount)", r"derived.ratio: avg\(\) looks across rows"),
        ("mean_30d + 1", "ratio", "derived.ratio: depends on itself"),
        ("ratio =", "amount =", "derived.amount: the name is already in use"),
        ('["ratio"', '["ration"', r"model.inputs: 'ration'.*did you mean 'ratio'"),
        ('time = "valid_from"', "", r"reference.accounts: `time` is required.*leaks the future"),
        ('time = "event_time"', "", "events: `time` is required"),
        ('"event_time"', '{ field = "t", zone = "Europe/Pariss" }', "did you mean 'Europe/Paris'"),
        (
            'id = "transaction_id"\ntime = "event_time"\nlabel = "is_fraud"\nlabel_delay = "7d"',
            'time = "event_time"',
            "history.frauds: set events.label_delay",
        ),
        ("[derived]", "[derivd]", "derivd: unknown key; did you mean 'derived'"),
        ("[events]", "version = 2\n[events]", "version: this release reads spec version 1"),
        ("[derived]", "[derived", "not valid TOML.*line"),
    ],
)
def test_a_mistake_names_its_key_and_the_way_out(old, new, message):
    with pytest.raises(SpecError, match=message):
        parse_spec(SPEC.replace(old, new))


def test_the_specs_in_the_manual_load():
    page = (Path(__file__).parents[3] / "docs" / "spec.md").read_text()
    specs = [parse_spec(text) for text in re.findall(r"```toml\n(.*?)```", page, re.DOTALL)]
    assert [len(spec.features) for spec in specs] == [3, 13, 2]
