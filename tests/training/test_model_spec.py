import pytest

from hitherto.training.audit.lineage import lineage
from stream_app.errors import SpecError
from stream_app.spec import parse_spec


def spec_with(name, delay=""):
    return parse_spec(f"""
[events]
time = "t"
[fields]
customer = "id"
amount = "number"
refunded = "bool"
[history]
refunds = {{ by = "customer", agg = "count", where = "refunded" }}
old_refunds = {{ by = "customer", agg = "sum", of = "lost", lag = "14d" }}
alike = {{ by = "refunded", agg = "count", lag = "14d" }}
[derived]
lost = "case when refunded then amount else 0 end"
twice = "2 * lost"
share = "old_refunds / amount"
[model]
inputs = ["amount", "{name}"]
[lineage.refunded]
written_by = "support"
known = "after"
{delay}
""")


@pytest.mark.parametrize("name", ["refunded", "lost", "twice", "refunds", "old_refunds", "share"])
def test_a_field_known_after_the_decision_is_refused_however_it_is_reached(name):
    with pytest.raises(SpecError, match=f"'{name}' reads 'refunded'.*only after the decision"):
        spec_with(name)


@pytest.mark.parametrize(("name", "delay"), [("refunds", "14d"), ("alike", "14d"), ("share", "15d")])
def test_a_delay_does_not_excuse_a_shorter_lag_or_the_current_event(name, delay):
    with pytest.raises(SpecError, match="only after the decision"):
        spec_with(name, f'delay = "{delay}"')


def test_history_older_than_the_delay_may_read_it():
    entry = lineage(spec_with("share", 'delay = "14d"'))[1]
    assert entry["sources"] == [
        {"field": "amount", "written_by": None, "known": None},
        {"field": "customer", "written_by": None, "known": None},
        {"field": "refunded", "written_by": "support", "known": "14d after the decision"},
    ]
