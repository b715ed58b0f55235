from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click

from stream_sgd.cli.terminal import json_option, live_option, print_json, set_option, show_notices
from stream_sgd.errors import UsageError
from stream_sgd.pipeline.signals import stop_on_signals, wait_for


@click.command()
@click.argument("pipeline", type=click.Path(path_type=Path))
@click.option("--source", metavar="PATH|-", help="Read this file, glob or stdin instead.")
@click.option("--follow", is_flag=True, help="Wait for more rows and files, as tail -F does.")
@click.option("--run-dir", metavar="DIR", help="Keep the run in this folder instead.")
@set_option
@click.option("--fresh", is_flag=True, help="Move the old run aside, and start over.")
@click.option("--as-new", is_flag=True, help="Learn an edited or replaced file as new rows.")
@json_option
@click.option("--quiet", is_flag=True, help="Show warnings and errors, but no progress or summary.")
@click.option("--serve", metavar="[HOST:]PORT", help="Serve scores and a live page, until stopped.")
@click.option("--cluster", metavar="ADDRESS|local", help="Learn on a Dask cluster.")
@live_option
def run(
    pipeline: Path,
    source: str | None,
    follow: bool,
    run_dir: str | None,
    assignments: tuple[str, ...],
    fresh: bool,
    as_new: bool,
    as_json: bool,
    quiet: bool,
    serve: str | None,
    cluster: str | None,
    live: bool,
) -> None:
    """Learn from a pipeline's source, going on from the last checkpoint.

    \b
    stream-sgd run loans.yaml
    tail -F loans.csv | stream-sgd run loans.yaml --source - --set output.predictions=-
    """
    show_notices(quiet)
    with stop_on_signals() as stop:
        from stream_sgd.pipeline.config import load
        from stream_sgd.read.sources.streams import is_pipe

        overrides = dict(map(load.parse_assignment, assignments))
        settings = load.load_pipeline(
            pipeline, overrides | load.flag_overrides(source, follow, run_dir)
        )
        if serve and not settings.order and is_pipe(settings.source.path or ""):
            settings = replace(settings, order="time")
        takes_stdout = settings.output.predictions == "-"
        if as_json and takes_stdout:
            raise UsageError("--json and the predictions both want stdout. Send them to a file.")

        from stream_sgd.cli.progress import show_progress
        from stream_sgd.pipeline.run import Run

        with Run(settings, fresh, as_new, stop, live) as running, ExitStack() as server:
            if serve:
                from stream_sgd.web.server import serving
                from stream_sgd.web.subject import LiveRun

                running.session.refitter.serve()
                server.enter_context(serving(LiveRun(running), serve))
            with show_progress(running, quiet):
                summary = running.to_the_end(cluster)
            if as_json:
                print_json(summary)
            elif not quiet:
                from stream_sgd.cli.summary import print_summary

                print_summary(running, summary)
            if serve:
                wait_for(stop)
