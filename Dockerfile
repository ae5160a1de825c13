# Any Debian-like image with Python 3.15 and its venv module will do.
ARG BASE=docker.io/library/python:3.15-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY app app
COPY deploy/build_kernels.py deploy/
# One level of CPU, such as x86-64-v3, to compile for. By default it is all of them.
ARG NUMBA_CPU_NAME
RUN python3 -m venv /opt/trellisd \
    && HATCH_BUILD_HOOKS_ENABLE=1 /opt/trellisd/bin/pip install \
        -c constraints.txt --build-constraint constraints.txt '.[kafka,mqtt,postgres]' \
    && /opt/trellisd/bin/pip uninstall -y pip setuptools

FROM ${BASE}
LABEL org.opencontainers.image.title="trellisd" \
      org.opencontainers.image.description="The best path of states through a noisy sequence"
COPY --from=build /opt/trellisd /opt/trellisd
# Python's images ship no bytecode, and on a read-only root each start would compile it again.
RUN python3 -m compileall -q -x '/(test|site-packages)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && ln -s /opt/trellisd/bin/trellisd /usr/local/bin/ \
    && install -d -o 10001 -g 10001 /data

# Stored models go to an SQLite file in /data, unless TRELLISD_DATABASE_URL names a database.
VOLUME /data
WORKDIR /data
USER 10001:10001
ENV TRELLISD_HOST=0.0.0.0 TRELLISD_PORT=8000 PYTHONUNBUFFERED=1
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python3", "-ISc", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['TRELLISD_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["trellisd"]
CMD ["serve"]
