import shlex
from pathlib import Path

import click

from stream_sgd.cli.terminal import printable, set_option, show_notices


@click.command()
@click.argument("data", required=False)
@click.option("--target", metavar="COLUMN", help="The column of DATA to predict.")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="Where to write the pipeline."
)
@click.option("--example", metavar="NAME", help="Write a shipped pipeline and its data here.")
@set_option
def init(
    data: str | None,
    target: str | None,
    output: Path | None,
    example: str | None,
    assignments: tuple[str, ...],
) -> None:
    """Write a pipeline from a look at DATA, or copy out an example.

    \b
    stream-sgd init loans.csv --target default
    stream-sgd init --example bankloan
    """
    show_notices()
    if example and not (data or target or output or assignments):
        from stream_sgd.pipeline.config.examples import copy_example

        written = copy_example(example, Path())
    elif data and target and not example:
        from stream_sgd.pipeline.config import draft, load

        written = draft.write_pipeline(
            data, target, output, dict(map(load.parse_assignment, assignments))
        )
    else:
        raise click.UsageError("Give DATA and --target, or else --example alone.")
    click.echo(printable(f"Wrote {written}. Next: stream-sgd run {shlex.quote(str(written))}"))
