# A whole cluster on one machine. docs/deployment.md says how to start and use it.
name: wf

x-wf: &wf
  build: {context: .., dockerfile: compose/Dockerfile}
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis: {condition: service_healthy}
    rabbitmq: {condition: service_healthy}

x-services: &services
  WF_REDIS_URL: redis://default:${WF_PASSWORD:?set it to letters and digits, as docs/deployment.md shows}@redis:6379
  WF_AMQP_URL: amqp://wf:${WF_PASSWORD}@rabbitmq:5672
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318

services:
  scheduler:
    <<: *wf
    command: [scheduler]
    environment: *services
    deploy: {replicas: 2}

  # It has no name and no port of its own, so `--scale worker=N` works.
  worker:
    <<: *wf
    command: [worker]
    environment:
      <<: *services
      # With no value here, these are passed on if they are set.
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
    volumes: ["worker-cache:/home/wf/.cache"]
    # The time that running tasks get to finish.
    stop_grace_period: 10m
    deploy: {replicas: 2}

  # Mount your own project, and name its workflows in the command.
  server:
    <<: *wf
    command: [server, --listen, "0.0.0.0:8400", --expose, quickstart.yaml]
    working_dir: /project
    environment:
      <<: *services
      # For the image's health check.
      WF_LISTEN: 127.0.0.1:8400
      WF_STATE_DIR: /home/wf/.cache/state
      # Without it, the log has a login link.
      WF_TOKEN:
      WF_READ_TOKEN:
    volumes: ["../examples:/project:ro"]
    ports: ["127.0.0.1:8400:8400"]

  redis:
    image: redis:8
    command: [redis-server, /etc/wf/redis.conf, --requirepass, "${WF_PASSWORD}", --maxmemory, 2gb]
    environment: {REDISCLI_AUTH: "${WF_PASSWORD}"}
    volumes: ["../ops/redis.conf:/etc/wf/redis.conf:ro", "redis:/data"]
    ports: ["127.0.0.1:6379:6379"]
    restart: unless-stopped
    healthcheck: {test: [CMD-SHELL, redis-cli ping | grep -q PONG], interval: 5s, start_period: 5m}

  rabbitmq:
    image: rabbitmq:4
    # Its data is kept under its host's name.
    hostname: rabbitmq
    environment: {RABBITMQ_DEFAULT_USER: wf, RABBITMQ_DEFAULT_PASS: "${WF_PASSWORD}"}
    volumes: ["../ops/rabbitmq.conf:/etc/rabbitmq/conf.d/20-wf.conf:ro", "rabbitmq:/var/lib/rabbitmq"]
    ports: ["127.0.0.1:5672:5672"]
    restart: unless-stopped
    # Not rabbitmq-diagnostics: run as root during the first start, it writes a cookie that the server cannot read.
    healthcheck: {test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/5672"], interval: 5s, start_period: 2m}

  # Traces are kept in memory.
  jaeger:
    image: cr.jaegertracing.io/jaegertracing/jaeger:2.20.0
    ports: ["127.0.0.1:16686:16686", "127.0.0.1:4318:4318"]
    restart: unless-stopped
    healthcheck: {test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:13133/status"], interval: 10s}

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../ops/alerts.yaml:/etc/ops/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped
    healthcheck: {test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:9090/-/ready"], interval: 10s}

volumes: {redis: {}, rabbitmq: {}, prometheus: {}, worker-cache: {}}
