"""Values, columns and batches: the types that the readers and the model share."""
