"""Drafting a spec from a user's file."""

from itertools import islice
from pathlib import Path

from hitherto.training.draft.choices import Options
from hitherto.training.draft.roles import Roles, assign_roles
from hitherto.training.draft.survey import SAMPLE_CHUNKS, survey
from hitherto.training.draft.text import spec_text
from hitherto.training.files.events import read_tables
from hitherto.training.files.rejects import Rejects
from hitherto.training.files.sources import tables_in
from stream_app.spec import TRANSACTIONS, parse_spec


def draft(source: str | Path, options: Options) -> tuple[str, Roles]:
    """A commented spec that has been tried on the start of the file, and what each column was taken for."""
    tables = tables_in(source)
    roles = assign_roles(survey(tables, options.input), options)
    text = spec_text(roles, Path(source).name)
    for _ in islice(read_tables(tables, parse_spec(text), TRANSACTIONS, Rejects()), SAMPLE_CHUNKS):
        pass
    return text, roles
