import click

from stream_sgd.cli.terminal import live_option, set_option, show_notices
from stream_sgd.pipeline.signals import stop_on_signals


@click.command()
@click.argument("model")
@click.argument("data", default="-")
@live_option
@set_option
def predict(model: str, data: str, live: bool, assignments: tuple[str, ...]) -> None:
    """Write a prediction for each row of DATA, or of stdin. Nothing is learnt.

    MODEL is a pipeline file, a run folder or a checkpoint file. Of the keys that --set takes,
    `id`, `output.format` and those of `source` apply.

    \b
    stream-sgd predict loans.yaml applicants.csv > scores.csv
    """
    show_notices()
    with stop_on_signals() as stop:
        from stream_sgd.pipeline import predict
        from stream_sgd.pipeline.config import load

        overrides = dict(map(load.parse_assignment, assignments))
        predict.predict(predict.open_model(model, live), data, overrides, stop)
