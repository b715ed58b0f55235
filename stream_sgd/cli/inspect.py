import click

from stream_sgd.cli.terminal import json_option, live_option, print_json, show_notices


@click.command()
@click.argument("model")
@live_option
@json_option
def inspect(model: str, live: bool, as_json: bool) -> None:
    """Show a model's coefficients by name, its metrics, and how far it has read.

    MODEL is a pipeline file, a run folder or a checkpoint file.

    \b
    stream-sgd inspect runs/loans --json
    """
    show_notices()
    from stream_sgd.pipeline.predict import open_model

    state = open_model(model, live)
    if as_json:
        print_json(state.summary() | state.describe_model())
    else:
        from stream_sgd.cli.summary import print_inspection

        print_inspection(state)
