import click

from stream_sgd.cli.terminal import live_option, show_notices
from stream_sgd.pipeline.signals import stop_on_signals, wait_for


@click.command()
@click.argument("model")
@click.argument("address", metavar="[[HOST:]PORT]", default="8000")
@live_option
def serve(model: str, address: str, live: bool) -> None:
    """Serve scores and the report of a model that stays as it is.

    MODEL is a pipeline file, a run folder or a checkpoint file. Any HOST but this machine's own
    loopback needs a secret in STREAM_SGD_TOKEN.

    \b
    stream-sgd serve loans.yaml 8000
    curl localhost:8000/predict -d '{"Age": 31, "Job": "fixed"}'
    """
    show_notices()
    with stop_on_signals() as stop:
        from stream_sgd.web.server import serving
        from stream_sgd.web.subject import SavedModel

        with serving(SavedModel(model, live), address):
            wait_for(stop)
