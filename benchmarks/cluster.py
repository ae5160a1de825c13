"""Servers behind HAProxy, as deploy/ configures it, and a PostgreSQL, all on loopback."""

import csv
import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from glob import glob
from pathlib import Path

from tests.servers import Server, free_port, running_server, wait_until_ready

HAPROXY_CONFIG = Path(__file__).parents[1] / "deploy" / "haproxy.cfg"


class Replica:
    def __init__(self, env: dict[str, str]) -> None:
        self.port = free_port()
        self._env = env
        self._running = ExitStack()

    def start(self) -> None:
        self.server = self._running.enter_context(running_server(self._env, port=self.port))

    def restart(self, signal: int) -> None:
        os.kill(self.server.process.pid, signal)
        self.server.process.wait(60)
        self.stop()
        self.start()

    def stop(self) -> None:
        self._running.close()


class Cluster:
    def __init__(self, replicas: list[Replica], port: int, admin: str) -> None:
        self.replicas = replicas
        self.url = f"http://127.0.0.1:{port}"
        self._admin = admin

    def connections(self) -> list[int]:
        """How many connections each replica has, or nothing while one is out of service."""
        with suppress(OSError):
            rows = csv.DictReader(self._ask("show stat replicas 4 -1").splitlines())
            counts = [int(row["scur"]) for row in rows if row["status"] == "UP"]
            if len(counts) == len(self.replicas):
                return counts
        return []

    def cut(self, replica: int) -> None:
        """Drop a replica's connections, with whatever is on its way through them."""
        self._ask(f"shutdown sessions server replicas/replica{replica}")

    def _ask(self, command: str) -> str:
        with socket.socket(socket.AF_UNIX) as admin:
            admin.connect(self._admin)
            admin.sendall(f"{command}\n".encode())
            with admin.makefile() as reply:
                return reply.read()


class Postgres:
    """A database server of its own, which may be crashed."""

    def __init__(self, folder: str, programs: Path) -> None:
        self._folder, self._programs, self._port = folder, programs, free_port()
        self._user = "postgres" if os.geteuid() == 0 else None  # it will not run as root
        self.url = f"postgresql://trellisd@127.0.0.1:{self._port}/postgres"
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "--username=trellisd", "--auth=trust", "--encoding=UTF8", "--no-sync")

    def start(self) -> None:
        options = f"--options=-h 127.0.0.1 -p {self._port} -k {self._folder}"
        self._run("pg_ctl", "start", options, f"--log={self._folder}/log")

    def crash(self) -> None:
        """With no checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def _run(self, program: str, *arguments: str) -> None:
        command = [f"{self._programs}/{program}", *arguments, f"--pgdata={self._folder}/data"]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)


def postgres_programs() -> Path | None:
    """The folder of PostgreSQL's server, which Debian keeps off the PATH."""
    path = os.pathsep.join([*os.get_exec_path(), *glob("/usr/lib/postgresql/*/bin")])
    found = shutil.which("initdb", path=path)
    return Path(found).parent if found else None


@contextmanager
def running_postgres() -> Iterator[Postgres]:
    programs = postgres_programs()
    assert programs, "Install the PostgreSQL server."
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        database = Postgres(folder, programs)
        database.start()
        stack.callback(database.crash)
        yield database


def _local_config(replicas: list[Replica], port: int, admin: str) -> str:
    """The shipped configuration, with fixed addresses in place of the containers' names."""
    servers = [f"    server replica{i} 127.0.0.1:{r.port}\n" for i, r in enumerate(replicas)]
    text = HAPROXY_CONFIG.read_text()
    for pattern, local in {
        r"    maxconn .*\n": f"    maxconn 2000\n    stats socket {admin} level admin\n",
        r"resolvers containers\n(    .*\n)+": "",
        r"    bind .*\n": f"    bind 127.0.0.1:{port}\n",
        r"    server-template .*\n": "".join(servers),
        r"inter 1s": "inter 100ms",
    }.items():
        text, count = re.subn(pattern, local, text)
        assert count == 1, f"{HAPROXY_CONFIG} has no {pattern!r}"
    return text


@contextmanager
def running_cluster(env: dict[str, str], size: int = 2) -> Iterator[Cluster]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        replicas = []
        for _ in range(size):
            replicas.append(replica := Replica(env))
            stack.callback(replica.stop)
            replica.start()
        port, admin, config = free_port(), f"{folder}/admin", Path(folder, "haproxy.cfg")
        config.write_text(_local_config(replicas, port, admin))
        command = ["haproxy", "-db", "-f", config]
        log = stack.enter_context(Path(folder, "haproxy.log").open("w"))
        proxy = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        stack.callback(proxy.kill)
        cluster = Cluster(replicas, port, admin)
        wait_until_ready(Server(cluster.url, "", proxy, Path(log.name)))
        yield cluster
