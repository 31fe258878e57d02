from pathlib import Path
from typing import Annotated, Any

import typer

from stream_app.errors import InputError, require_local


def _column(help: str, *names: str) -> Any:
    return typer.Option(*names, metavar="COLUMN", help=help, rich_help_panel="Columns")


def _value(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Values")


def init(
    file: Annotated[str, typer.Argument(help="A file of transactions, a folder of them, or a URL.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="SPEC", help="The TOML file to write.")],
    force: Annotated[bool, typer.Option("--force", help="Replace SPEC if it exists.")] = False,
    time: Annotated[list[str] | None, _column("When the transaction happened. Repeat it for parts.")] = None,
    label: Annotated[str | None, _column("Whether it was fraud.")] = None,
    no_label: Annotated[bool, typer.Option("--no-label", help="The file has no label.")] = False,
    label_time: Annotated[str | None, _column("When a fraud became known.")] = None,
    id: Annotated[str | None, _column("The id of the transaction itself.")] = None,
    amount: Annotated[str | None, _column("The money moved.")] = None,
    key: Annotated[
        list[str] | None, _column("What to keep history by. Repeat it; the payer goes first.")
    ] = None,
    label_delay: Annotated[str | None, _value("DURATION", "How long fraud takes to be reported: 7d.")] = None,
    time_format: Annotated[str | None, _value("FORMAT", "How times are written: '%d/%m/%Y %H:%M'.")] = None,
    time_unit: Annotated[str | None, _value("DURATION", "What a numeric time counts: 1s, 1h.")] = None,
    zone: Annotated[str | None, _value("NAME", "The zone of times without one: Europe/Paris.")] = None,
    fraud: Annotated[
        list[str] | None, _value("VALUE", "A label that means fraud; the rest are genuine.")
    ] = None,
    decimal: Annotated[str | None, _value("MARK", "The decimal mark: a dot or a comma.")] = None,
    delimiter: Annotated[str | None, _value("MARK", "What separates the cells of a CSV file.")] = None,
    encoding: Annotated[str, _value("NAME", "The encoding of a text file.")] = "utf-8",
) -> None:
    """Draft a working, commented spec from a file. It asks for an option where it cannot tell."""
    import msgspec

    from hitherto.training.draft import Options, draft
    from hitherto.training.files.output import atomic, writing_to
    from hitherto.training.progress import printable
    from stream_app.spec.input import Input

    require_local(output, "a spec")
    if output.exists() and not force:
        raise InputError(f"{output} exists; add --force to replace it")
    try:
        settings = {"fraud": fraud or [], "decimal": decimal, "delimiter": delimiter, "encoding": encoding}
        given = msgspec.convert(settings, Input)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("- at `$.", "for `--")) from None
    options = Options(
        time=time or (),
        time_format=time_format,
        time_unit=time_unit,
        zone=zone,
        label=label,
        unlabelled=no_label,
        label_delay=label_delay,
        label_time=label_time,
        id=id,
        amount=amount,
        keys=key or (),
        input=given,
    )
    text, roles = draft(file, options)
    with atomic(output) as spec, writing_to(output):
        spec.write(text.encode())
    found = {
        "time": " + ".join(roles.time.fields),
        "label": roles.label,
        "id": roles.id,
        "amount": roles.amount,
        "history by": ", ".join(roles.keys) or "(none: name an account or a card with --key COLUMN)",
    }
    lines = [f"{role:<11}{columns or '(none)'}" for role, columns in found.items()]
    lines += [f"{'left out':<11}{column}: {why}" for column, why in roles.left_out.items()]
    step = (
        f"train {file} --spec {output} -o model"
        if roles.label
        else f"replay {file} --spec {output} -o out.csv"
    )
    for line in [*lines, "", f"Wrote {output}. Next: hitherto {step}"]:
        print(printable(line))
