"""A TCP relay in front of a test server, to cut connections with."""

import base64
import re
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    """`budgets` gives, for each connection in turn, the bytes of replies after which it is cut."""

    def __init__(self, url, budgets=()):
        self.target = url
        self._budgets = iter(budgets)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = []
        self._threads = []

    def cut(self):
        _shut(*self._sockets)

    def __enter__(self):
        self._start(self._accept)
        return self

    def __exit__(self, *_):
        _shut(self._listener)
        self._listener.close()
        self._threads[0].join()
        self.cut()
        for thread in self._threads:
            thread.join()
        for end in self._sockets:
            end.close()

    def _start(self, work, *arguments):
        self._threads.append(threading.Thread(target=work, args=arguments, daemon=True))
        self._threads[-1].start()

    def _greet(self, near):
        pass

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self._greet(near)
                far = socket.create_connection(("127.0.0.1", urlsplit(self.target).port))
                for end in near, far:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets += [near, far]
                self._start(_copy, near, far, 2**62)
                self._start(_copy, far, near, next(self._budgets, 2**62))


class Proxy(Relay):
    """An HTTP and SOCKS5 proxy that leads only to its own target. `logins` has one a connection."""

    def __init__(self, url):
        super().__init__(url)
        self.address = self.url.removeprefix("http://")
        self.logins = []

    def _greet(self, near):
        head = near.recv(65536, socket.MSG_PEEK)
        if head[0] == 5:
            near.recv(65536)
            near.sendall(b"\x05\x02")  # log in by name and password
            login = near.recv(65536)
            user, password = login[2 : 2 + login[1]], login[3 + login[1] :]
            self.logins.append(b":".join([user, password]).decode())
            near.sendall(b"\x01\x00")
            near.recv(65536)
            near.sendall(b"\x05\x00\x00\x01" + bytes(6))
            return
        login = re.search(rb"(?i)proxy-authorization: Basic (\S+)", head)
        self.logins.append(login and base64.b64decode(login[1]).decode())
        if head.startswith(b"CONNECT"):
            near.recv(65536)
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")


def _copy(source, sink, budget):
    with suppress(OSError):
        while budget and (data := source.recv(min(budget, 65536))):
            sink.sendall(data)
            budget -= len(data)
    _shut(source, sink)


def _shut(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
