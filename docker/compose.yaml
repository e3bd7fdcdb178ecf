# POSTGRES_PASSWORD=... docker compose -f docker/compose.yaml run --rm cpu batch nightly.toml
# KERNELOPT_DATA names the folder with your operators and manifest. Reports are written there too.
name: kernelopt

x-kernelopt: &kernelopt
  init: true
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    KERNELOPT_DB: postgresql://kernelopt@postgres/kernelopt
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
  # Your provider's key, and any KERNELOPT_* settings.
  env_file:
    - path: .env
      required: false
  stop_grace_period: 1m

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: kernelopt
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - history:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, kernelopt]
      interval: 5s
      retries: 12

  cpu:
    <<: *kernelopt
    profiles: [cpu]
    build:
      context: ..
      dockerfile: docker/cpu.Dockerfile
    volumes:
      - ${KERNELOPT_DATA:-../experiments}:/data

  # docker compose -f docker/compose.yaml up web, then http://localhost:8765. It has no login.
  web:
    <<: *kernelopt
    profiles: [web]
    build:
      context: ..
      dockerfile: docker/cpu.Dockerfile
    restart: unless-stopped
    # It needs no provider's key.
    env_file: []
    command: [serve, --bind, 0.0.0.0]
    ports:
      - 127.0.0.1:${KERNELOPT_WEB_PORT:-8765}:8765

  ascend:
    <<: *kernelopt
    profiles: [ascend]
    build:
      context: ..
      dockerfile: docker/ascend.Dockerfile
    devices:
      - /dev/davinci${ASCEND_CARD:-0}
      - /dev/davinci_manager
      - /dev/devmm_svm
      - /dev/hisi_hdc
    volumes:
      - ${KERNELOPT_DATA:-../experiments}:/data
      - /etc/ascend_install.info:/etc/ascend_install.info:ro
      - /usr/local/Ascend/driver:/usr/local/Ascend/driver:ro
      - /usr/local/bin/npu-smi:/usr/local/bin/npu-smi:ro
      - /usr/local/dcmi:/usr/local/dcmi:ro

volumes:
  history:
