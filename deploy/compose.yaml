# A lake on MinIO and PostgreSQL, with a server and workers. See docs/deploy.md.
name: vatn

x-vatn: &vatn
  image: vatn
  init: true

x-lake: &lake
  VATN_CATALOG_URL: postgres://vatn:${POSTGRES_PASSWORD:?put it in deploy/.env}@postgres:5432/lake
  VATN_WAREHOUSE: s3://lake/warehouse
  VATN_SECRET_KEY: ${VATN_SECRET_KEY:?put it in deploy/.env}
  AWS_ENDPOINT_URL: http://minio:9000
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: vatn
  AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?put it in deploy/.env}

services:
  minio:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    # A folder of the drive is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/lake && exec minio server /data"]
    environment:
      MINIO_ROOT_USER: vatn
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD}
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
      retries: 30
    volumes: [objects:/data]
    restart: unless-stopped

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: vatn
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
      POSTGRES_DB: lake
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=vatn, --dbname=lake]
      interval: 2s
      retries: 30
    volumes: [catalog:/var/lib/postgresql]
    restart: unless-stopped

  # Makes the workers' user, and once their token.
  setup:
    <<: *vatn
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    entrypoint:
      - sh
      - -ec
      - |
        vatn sql -c "CREATE USER IF NOT EXISTS worker; GRANT JOIN CLUSTER ON LAKE TO worker"
        test -s /var/lib/vatn/token || vatn token create worker > /var/lib/vatn/token
    environment: *lake
    depends_on:
      minio: {condition: service_healthy}
      postgres: {condition: service_healthy}
    volumes: [token:/var/lib/vatn]

  server:
    <<: *vatn
    command:
      - serve
      - --listen=0.0.0.0:8181
      - --pg-listen=0.0.0.0:5433
      - --flight-listen=0.0.0.0:32010
      - --cluster-listen=0.0.0.0:7070
    environment: *lake
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8181/health"]
      interval: 2s
      retries: 30
    ports: ["127.0.0.1:8181:8181", "127.0.0.1:5433:5433", "127.0.0.1:32010:32010"]
    stop_grace_period: 30s
    restart: unless-stopped

  # It gets the store's address and keys from the server, and never sees the catalog.
  worker:
    <<: *vatn
    entrypoint:
      - sh
      - -ec
      - |
        VATN_TOKEN=$$(cat /run/vatn/token) exec vatn worker --join=server:7070 --listen=0.0.0.0:7071 \
          --cache-dir=/var/lib/vatn/cache
    depends_on:
      server: {condition: service_healthy}
    deploy:
      replicas: ${WORKERS:-2}
    volumes: ["token:/run/vatn:ro"]
    stop_grace_period: 2m
    restart: unless-stopped

volumes:
  objects:
  catalog:
  token:
