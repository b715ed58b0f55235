from pathlib import Path

import click

from stream_sgd.cli.terminal import live_option, printable, show_notices


@click.command()
@click.argument("model")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="report.html",
    show_default=True,
    help="Where to write the page.",
)
@live_option
def report(model: str, output: Path, live: bool) -> None:
    """Write one HTML page of plots that works offline.

    MODEL is a pipeline file, a run folder or a checkpoint file.

    \b
    stream-sgd report loans.yaml -o loans.html
    """
    show_notices()
    from stream_sgd.web.page import write_report
    from stream_sgd.web.subject import SavedModel

    write_report(SavedModel(model, live), output)
    click.echo(printable(f"Wrote {output}."))
