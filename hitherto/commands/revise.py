from pathlib import Path
from typing import Annotated

import typer

from hitherto.commands._files import SpecName


def revise(
    model: Annotated[Path, typer.Argument(help="The model folder that `train` wrote.")],
    spec: SpecName,
    output: Annotated[Path, typer.Option("--output", "-o", help="The new model folder.")],
) -> None:
    """Copy a model with other thresholds, rules or lists, without training it again."""
    from stream_app.model import revise_model
    from stream_app.spec import load_spec

    print(f"Wrote model {revise_model(model, load_spec(spec), output).id} to {output}")
