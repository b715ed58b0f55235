"""`run --cluster`: Dask does the distributing. Here are the split into shards, and the rounds."""

from stream_sgd.errors import require_extra

require_extra("cluster", "distributed")
