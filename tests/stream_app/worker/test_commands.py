import asyncio
import shutil

import numpy as np
import pytest

from stream_app.batch.columns import AT, STREAM, TIME, Text, encode
from stream_app.errors import InputError
from stream_app.kafka.topics import Topics
from stream_app.protocol.layout import Layout, definitions_of, digest_of
from stream_app.protocol.records import (
    AppManifest,
    Backfill,
    Deploy,
    Position,
    RollBack,
    Serving,
    SetShadow,
    dump,
)
from stream_app.scoring.catalog import ModelCatalog
from stream_app.worker.commands import Commands


class Intake:
    def __init__(self, models, paths=None):
        definitions = definitions_of(models.first.spec)
        self.digest, self.position = digest_of(definitions), Position(Serving(models.first.checksum))
        layout = Layout(None, Topics("shop"), AppManifest("", 1, definitions), {})
        self.commands = Commands(
            layout,
            ModelCatalog(paths or [models.folder, models.other.path]),
            self.position,
            models.first.spec.streams,
        )

    def obey(self, command):
        return asyncio.run(self.commands.obey(dump(command)))

    def refusal(self, command):
        self.obey(command)
        return self.position.verdicts[command.request].refusal

    def chunk(self, request, rows, last=False, job="job", until=None, **changes):
        texts = dict.fromkeys(["id", "customer", "merchant"], Text.of(list(map(str, rows))))
        events = {
            AT: np.array(rows, float),
            TIME: np.array(rows, float),
            STREAM: np.zeros(len(rows)),
            "amount": np.ones(len(rows)),
            **texts,
        }
        events = {name: column for name, column in (events | changes).items() if column is not None}
        return Backfill(request, job, self.digest, until, rows[0], encode(events), last)

    def load(self, *arguments, **options):
        return list(self.obey(self.chunk(*arguments, **options)).get(AT, []))


@pytest.fixture
def intake(models):
    return Intake(models)


def test_shadow_promote_and_roll_back(intake, models):
    first, second = models.first.checksum, models.second.checksum
    steps = [
        (SetShadow("a", second), Serving(first, second)),
        (Deploy("b", second), Serving(second)),
        (Deploy("c", second), Serving(second)),
        (RollBack("d"), Serving(first)),
    ]
    for command, serving in steps:
        assert intake.refusal(command) is None
        assert intake.position.serving == serving
    assert "no earlier model" in intake.refusal(RollBack("e"))


def test_a_model_with_other_history_is_refused(intake, models):
    assert "merchant_customers_6h has changed" in intake.refusal(Deploy("a", models.other.checksum))
    assert intake.position.serving == Serving(models.first.checksum)


def test_a_model_loads_only_from_a_configured_path_and_only_if_whole(models, tmp_path):
    intake = Intake(models, [models.first.path, tmp_path])
    assert "copy it into one" in intake.refusal(Deploy("a", models.second.checksum))
    assert "copy it into one" in intake.refusal(Deploy("b", str(models.second.path)))
    shutil.copytree(models.second.path, tmp_path / "new")
    (tmp_path / "new" / "pipeline.joblib").write_bytes(b"cut short")
    assert "fails its checksum" in intake.refusal(Deploy("c", models.second.checksum))
    assert intake.position.serving == Serving(models.first.checksum)


def test_a_shadow_that_one_worker_lacks_does_not_stop_it(models):
    catalog, serving = ModelCatalog([models.first.path]), (models.first.checksum, models.second.checksum)
    with pytest.raises(InputError):
        catalog.scorer(*serving)
    assert catalog.scorer_or_first(*serving).model.id == models.first.id


def test_an_unreadable_command_is_ignored(intake):
    assert asyncio.run(intake.commands.obey(b"deploy please")) == {}
    assert not intake.position.verdicts


def test_a_backfill_counts_each_event_once_however_it_is_sent_again(intake):
    assert intake.load("a", [0, 1, 2]) == [0, 1, 2]
    assert intake.position.backfilling
    assert intake.load("b", [0, 1]) == []
    assert intake.load("b", [2, 3, 4], last=True) == [3, 4]
    assert intake.load("c", [0, 1, 2, 3, 4], last=True) == []
    assert not intake.position.backfilling


def test_a_backfill_is_refused_if_it_would_leave_a_gap_or_mix_with_other_events(intake):
    intake.load("a", [0, 1])
    assert "expired" in intake.refusal(intake.chunk("b", [3]))
    assert "unfinished" in intake.refusal(intake.chunk("c", [0], job="another"))
    intake.load("d", [2], last=True)
    intake.position.turns = 1
    assert "already scored" in intake.refusal(intake.chunk("e", [0], job="another"))


def test_a_second_backfill_takes_over_where_the_first_handed_over(intake):
    intake.load("a", [0, 1], last=True, until=2)
    assert intake.load("b", [0, 1, 2, 3], last=True, job="another") == [2, 3]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"customer": None}, "lacks the column customer"),
        ({AT: None}, "lacks the column"),
        ({"amount": Text.of(["a", "b"])}, "amount has the wrong type"),
        ({STREAM: np.array([0.0, 9.0])}, "impossible time or stream"),
        ({"amount": np.ones(1)}, "unusable"),
    ],
)
def test_a_misshapen_part_of_a_backfill_is_refused_and_the_next_is_taken(intake, changes, words):
    assert words in intake.refusal(intake.chunk("a", [0, 1], **changes))
    assert intake.load("b", [0, 1], last=True) == [0, 1]
