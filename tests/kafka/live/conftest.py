import pytest
from typer.testing import CliRunner

from hitherto.cli import application
from tests.kafka.live_app import models
from tests.kafka.workers import Workers

__all__ = ["models"]


@pytest.fixture
def workers(broker, topics, tmp_path):
    with Workers(broker, topics.app, tmp_path) as started:
        yield started


@pytest.fixture
def hitherto(tmp_path, monkeypatch):
    """Run a command in this process. Returns what it printed, and raises its error."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        result = CliRunner().invoke(application(), list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
