import json
from typing import Annotated

from typer import Exit, Option

from hitherto.commands._files import Files, Since, SpecName, StreamFiles, Until, streams_of


def audit(
    files: Files,
    spec: SpecName,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    since: Since = None,
    until: Until = None,
    stream: StreamFiles = None,
) -> None:
    """Look for leaks in a spec's inputs. Exit 1 on a finding."""
    from hitherto.training.audit.run import audit as run
    from hitherto.training.files.rejects import Rejects
    from hitherto.training.progress import printable
    from hitherto.training.report.terminal import audit_lines
    from stream_app.spec import load_spec

    with Rejects() as rejects:
        result = run(
            files,
            load_spec(spec),
            streams=streams_of(stream),
            since=since,
            until=until,
            rejects=rejects,
        )
    print(
        json.dumps(result.as_json(), indent=2) if as_json else "\n".join(map(printable, audit_lines(result)))
    )
    if result.findings:
        raise Exit(1)
