"""Drafting a spec from a user's file."""

from itertools import islice
from pathlib import Path

from stream_app.spec import TRANSACTIONS, parse_spec
from training.draft.choices import Options
from training.draft.roles import Roles, assign_roles
from training.draft.survey import SAMPLE_CHUNKS, survey
from training.draft.text import spec_text
from training.files.events import read_tables
from training.files.rejects import Rejects
from training.files.sources import tables_in

__all__ = ["Options", "draft"]


def draft(source: Path, options: Options) -> tuple[str, Roles]:
    """A commented spec that has been tried on the start of the file, and what each column was taken for."""
    tables = tables_in(source)
    roles = assign_roles(survey(tables, options.input), options)
    text = spec_text(roles, source.name)
    for _ in islice(read_tables(tables, parse_spec(text), TRANSACTIONS, Rejects()), SAMPLE_CHUNKS):
        pass
    return text, roles
