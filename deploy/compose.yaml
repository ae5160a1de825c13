# Two replicas behind HAProxy, with models and fleets in PostgreSQL. See docs/deployment.md.
name: trellisd

x-locked-down: &locked-down
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  proxy:
    <<: *locked-down
    image: docker.io/library/haproxy:3.2-alpine
    # Loopback only, because keys would cross a network in the clear. Put TLS in front.
    ports: ["${PUBLISH:-127.0.0.1:8000}:8000"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ulimits:
      nofile: 131072
    depends_on:
      trellisd:
        condition: service_healthy

  trellisd:
    <<: *locked-down
    build: ..
    init: true
    deploy:
      replicas: 2
    environment:
      TRELLISD_API_KEYS: ${TRELLISD_API_KEYS:?set it to a long random secret}
      TRELLISD_INGEST_KEYS: ${TRELLISD_INGEST_KEYS:-}
      TRELLISD_READ_KEYS: ${TRELLISD_READ_KEYS:-}
      TRELLISD_DATABASE_URL: postgresql://trellisd@database/trellisd
      # Apart from the URL, so that it may hold any character.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random secret}
    stop_grace_period: 20s
    networks: [default, storage]
    depends_on:
      database:
        condition: service_healthy

  database:
    image: docker.io/library/postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: trellisd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random secret}
    volumes: ["models:/var/lib/postgresql/data"]
    networks: [storage]
    healthcheck:
      # Over TCP: while it sets itself up, a temporary server answers on the Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=trellisd]
      interval: 2s
      retries: 30

networks:
  storage:
    internal: true

volumes:
  models:
