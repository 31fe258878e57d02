"""The seeded payments, fraud reports and account changes that a release's fixtures are made of.

Live input is a list of steps. Each is some records for one partition and ends with an unreadable one, whose
reject shows that the step has been read. Sending them one after another fixes the recorded order.
"""

import json
import random
from datetime import UTC, datetime, timedelta

START, DAY = datetime(2024, 3, 1, tzinfo=UTC), 50  # payments a day
BACKFILLED, UPGRADED, END = 2000, 2700, 3100  # payments so far
TAIL = 80  # the last payments before the upgrade: too few to cause a checkpoint
WORDS = ["rent", "lunch", "books", "café", "tickets", "a present for grandmother"]


def moment(number, hours=0):
    return (START + timedelta(days=number / DAY, hours=hours)).isoformat()


def card_name(number):
    return f"c{number}" if number % 5 else f"card-with-a-long-name-{number}"  # long keys are stored hashed


def make_payments(rng):
    payments = []
    for number in range(END):
        fraud, card = rng.random() < 0.08, card_name(int(120 * rng.random() ** 2))
        odd = rng.random() < (0.6 if fraud else 0.08)
        payee = rng.choices(["hot", f"p{rng.randrange(40)}", card_name(rng.randrange(30))], [6, 3, 1])[0]
        payment = {
            "id": f"t{number}",
            "at": moment(number),
            "card": card,
            "payee": payee,
            "device": rng.choice([None, f"d{rng.randrange(300)}", f"d{number // 100}"]),
            "channel": "web" if odd else rng.choice(["web", "shop", "phone"]),
            "country": rng.choice(["BR", "JP", None] if odd else ["DE", "DE", "FR"]),
            "note": rng.choice([None, f"{'urgent' if odd else 'for'} {rng.choice(WORDS)}"]),
            "gift": rng.random() < 0.2,
            "opened": rng.choice([None, moment(-100 * len(card))]),
            "amount": round(rng.lognormvariate(4.5 if fraud else 3, 1), 2),
            "tip": rng.choice([None, round(rng.random() * 5, 2)]),
            "is_fraud": fraud,
        }
        if number % 17 == 16:  # a tie
            payment |= {"at": payments[-1]["at"], "card": payments[-1]["card"]}
        elif number > BACKFILLED + DAY and number % 23 == 0:  # within `lateness`, or beyond it
            payment["at"] = moment(number, rng.choice([-3, -20]))
        payments.append(payment)
    return payments


def make_accounts(rng):
    return [
        {
            "account": card_name(rng.randrange(80)),
            "valid_from": moment(number),
            "status": rng.choice(["active", "active", "active", "watched", "suspended"]),
            "credit": rng.choice([None, 100, 500.5]),
        }
        for number in range(0, END, 10)
    ]


PAYMENTS, ACCOUNTS = make_payments(random.Random(1)), make_accounts(random.Random(2))


def step(role, events, partition=0):
    unlabelled = [{name: value for name, value in event.items() if name != "is_fraud"} for event in events]
    records = [[event.get("id"), json.dumps(event)] for event in unlabelled]
    return {"role": role, "partition": partition, "records": [*records, [None, "not JSON"]]}


def steps(start, stop, partition):
    """Payments `start` to `stop`, after the account changes and reports of their time."""
    frauds = [payment for payment in PAYMENTS[: stop - 2 * DAY] if payment["is_fraud"]]
    known = sum(payment["is_fraud"] for payment in PAYMENTS[: start - 2 * DAY])
    *reports, last = frauds[known - 1 :]  # the first is a repeat
    strays = [
        PAYMENTS[BACKFILLED - 1] | {"id": f"early{start}"},
        PAYMENTS[start] | {"id": f"bad{start}", "amount": "much"},
        PAYMENTS[start] | {"id": f"bare{start}", "card": None},
    ]
    if start >= UPGRADED:  # its keys are new, so only the stream's clock can tell that it is late
        fresh = dict.fromkeys(["id", "card", "payee"], f"stale{start}") | {"device": None}
        strays.append(PAYMENTS[BACKFILLED + 1] | fresh)
    repeats = [PAYMENTS[number] | {"at": moment(start)} for number in (BACKFILLED - 50, start - 1)]
    return [
        step("accounts", ACCOUNTS[start // 10 : stop // 10]),
        step("frauds", [*reports, last | {"reported_at": moment(start + 5)}]),
        step("transactions", [*strays, *repeats, *PAYMENTS[start:stop]], partition),
    ]


def story():
    """The live input, by the stretches between which something is deployed or stopped."""
    return {
        "first": steps(BACKFILLED, 2300, 0),
        "second": steps(2300, UPGRADED - TAIL, 1),
        "tail": steps(UPGRADED - TAIL, UPGRADED, 0),
        "upgraded": steps(UPGRADED, 2900, 1),
        "last": steps(2900, END, 0),
    }


def export():
    """Some payments as specs/export.toml describes them."""
    lines = ["Datum;Zeit;Eingang;Karte;note;Betrag (€);outcome;reported"]
    for number, payment in enumerate(PAYMENTS[:300]):
        at = datetime.fromisoformat(payment["at"])
        outcome = "chargeback" if payment["is_fraud"] else "settled" if number % 9 else "open"
        cells = [f"{at:%d.%m.%Y;%H:%M:%S}", str(int(at.timestamp()) + number % 3 * 2000), payment["card"]]
        cells += [payment["note"] or "-", str(payment["amount"]).replace(".", ","), outcome]
        lines.append(";".join([*cells, moment(number + DAY) if payment["is_fraud"] else "-"]))
    return "\n".join([*lines, ""]).encode("cp1252")
