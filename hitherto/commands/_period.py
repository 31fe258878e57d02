"""Options shared by the commands that learn from a period of history."""

from typing import Annotated

from typer import Option

Since = Annotated[str | None, Option("--from", metavar="DATE", help="Earlier rows only build history.")]
Until = Annotated[str | None, Option("--until", metavar="DATE", help="Learn from rows before this time.")]
