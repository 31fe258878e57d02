"""What a model was made from. Reports are passed around, so they name no folders."""

from hashlib import sha256
from pathlib import Path
from typing import Any

from hitherto.training.files.sources import tables_in
from hitherto.training.progress import printable
from hitherto.training.recording import Sources, Streams
from stream_app.spec import Spec


def spec_identity(spec: Spec, name: str | None) -> dict[str, str | None]:
    return {"name": name and _bare(name), "sha256": sha256(spec.text.encode()).hexdigest()}


def data_names(sources: Sources, streams: Streams) -> dict[str, Any]:
    def names(given: Sources) -> list[str]:
        return [_bare(table.name) for table in tables_in(given)]

    return {
        "files": names(sources),
        "references": {name: names(given) for name, given in (streams or {}).items()},
    }


def _bare(path: str) -> str:
    return printable(Path(path).name)
