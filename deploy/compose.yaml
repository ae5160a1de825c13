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

  # With `--profile mqtt`: a broker, and a bridge to one fleet. See docs/bridges.md.
  mosquitto:
    <<: *locked-down
    profiles: [mqtt]
    image: docker.io/library/eclipse-mosquitto:2
    user: "1883:1883"
    entrypoint: [sh, -ec]
    command:
      - |
        rm -f /tmp/passwords
        mosquitto_passwd -c -b /tmp/passwords plant "$${MQTT_PASSWORD:?set it to a long random secret}"
        exec mosquitto -c /mosquitto/config/mosquitto.conf
    environment:
      MQTT_PASSWORD: ${MQTT_PASSWORD:-}
    ports: ["${PUBLISH_MQTT:-127.0.0.1:1883}:1883"]
    volumes: ["./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro", "broker:/mosquitto/data"]
    tmpfs: [/tmp]

  bridge:
    <<: *locked-down
    profiles: [mqtt]
    build: ..
    init: true
    command:
      - bridge
      - mqtt://plant@mosquitto
      - --fleet=${FLEET:-pumps}
      - --topic=plant/{device}/data
      - --out=state/{device}
    environment:
      TRELLISD_URL: http://proxy:8000
      TRELLISD_API_KEY: ${BRIDGE_KEY:-${TRELLISD_API_KEYS}}
      TRELLISD_BROKER_PASSWORD: ${MQTT_PASSWORD:-}
    healthcheck:
      disable: true # the image's check is for a server
    depends_on: [mosquitto, proxy]

networks:
  storage:
    internal: true

volumes:
  broker:
  models:
