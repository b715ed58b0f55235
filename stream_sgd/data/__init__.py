"""Values, columns and batches: what the readers and the model both speak."""
