"""Where the two halves meet: a reader's block, through a model."""

from stream_sgd.model.estimator import Estimator, Lessons
from stream_sgd.model.tallies import Scored
from stream_sgd.read.block import Block


def lessons_of(block: Block) -> Lessons:
    return Lessons(block.targets, block.weights, block.labels)


def process(model: Estimator, block: Block, learn: bool = True) -> Scored:
    """Predict each row and then, if it is labelled, learn it."""
    return model.process(block.table, block.layout.kinds, lessons_of(block), learn, block.prepared)
