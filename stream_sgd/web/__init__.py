"""The report page, and the server that shows it live and gives scores."""

from stream_sgd.errors import require_extra

require_extra("web", "plotly", "prometheus_client", "starlette", "uvicorn")
