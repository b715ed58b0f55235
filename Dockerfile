FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /source/
COPY stream_sgd /source/stream_sgd
COPY pipelines /source/pipelines
RUN pip install --no-cache-dir "/source[web,cluster]" \
    && useradd --create-home learner \
    && install -d -o learner /work /work/feed /work/runs

USER learner
WORKDIR /work
ENV NUMBA_CACHE_DIR=/home/learner/compiled

# One run fills the cache of compiled code. On another kind of processor it compiles again, once.
RUN stream-sgd init --example live \
    && stream-sgd run live.yaml --quiet --source data/credit_data.csv --run-dir /tmp/warm \
       --set source.follow=false --set output.predictions=/dev/null \
    && rm -r /tmp/warm

EXPOSE 8000
HEALTHCHECK --interval=15s --start-period=40s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health', timeout=5)"]
CMD ["stream-sgd", "run", "live.yaml", "--serve", "0.0.0.0:8000"]
