import json
from typing import Annotated

from typer import Exit, Option

from hitherto.commands._files import Files, References, SpecName, references_of
from hitherto.commands._period import Since, Until


def audit(
    files: Files,
    spec: SpecName,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    since: Since = None,
    until: Until = None,
    reference: References = None,
) -> None:
    """Look for leaks in a spec's inputs. Exit 1 on a finding."""
    from stream_app.spec import load_spec
    from training.audit.run import audit as run
    from training.files.rejects import Rejects
    from training.progress import printable
    from training.report.terminal import audit_lines

    with Rejects() as rejects:
        result = run(
            files,
            load_spec(spec),
            references=references_of(reference),
            since=since,
            until=until,
            rejects=rejects,
        )
    print(
        json.dumps(result.as_json(), indent=2) if as_json else "\n".join(map(printable, audit_lines(result)))
    )
    if result.findings:
        raise Exit(1)
