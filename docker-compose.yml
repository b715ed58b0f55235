# The live example as services: a feeder, the learner that follows it, and Prometheus.
#
#   STREAM_SGD_TOKEN=some-secret docker compose up
#
# The live page is at http://127.0.0.1:8000 (any user name; the token is the password), and
# Prometheus at http://127.0.0.1:9090. Stopping and starting again resumes.
x-stream-sgd: &stream-sgd
  build: .
  init: true
  healthcheck: {disable: true}

services:
  feeder:
    <<: *stream-sgd
    command: [python, feeder.py, data/credit_data.csv, feed/loans.csv, --rate, "100"]
    volumes: [feed:/work/feed]
    restart: unless-stopped

  learner:
    build: .
    init: true
    command: [stream-sgd, run, live.yaml, --serve, "0.0.0.0:8000"]
    environment:
      STREAM_SGD_TOKEN: ${STREAM_SGD_TOKEN:?set STREAM_SGD_TOKEN to a secret}
    ports: ["127.0.0.1:8000:8000"]
    volumes: [feed:/work/feed:ro, runs:/work/runs]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/stream-sgd/prometheus.yml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    secrets: [token]
    volumes: [./deploy:/etc/stream-sgd:ro, prometheus:/prometheus]
    restart: unless-stopped

  # docker compose --profile cluster run --rm history
  scheduler:
    <<: *stream-sgd
    profiles: [cluster]
    command: [dask, scheduler, --port, "8786", --no-dashboard]
    networks: [cluster]

  worker:
    <<: *stream-sgd
    profiles: [cluster]
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard]
    deploy: {replicas: 2}
    depends_on: [scheduler]
    networks: [cluster]

  history:
    <<: *stream-sgd
    profiles: [cluster]
    command: [stream-sgd, run, live.yaml, --source, data/credit_data.csv, --cluster, "tcp://scheduler:8786",
              --set, source.follow=false, --set, output.predictions=null, --run-dir, runs/history]
    depends_on: [worker]
    volumes: [runs:/work/runs]
    networks: [cluster]

networks:
  # Dask runs whatever code reaches its port, so it gets a network with no way in.
  cluster: {internal: true}

secrets:
  token: {environment: STREAM_SGD_TOKEN}

volumes:
  feed:
  runs:
  prometheus:
