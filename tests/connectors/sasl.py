"""TLS and SASL PLAIN in front of librdkafka's built-in broker, which has neither."""

import socket
import ssl
import struct
import threading
from contextlib import suppress

API_VERSIONS, HANDSHAKE, AUTHENTICATE = 18, 17, 36
BAD_LOGIN = 58


class SaslFront:
    def __init__(self, broker, certificate, key, username, password):
        self._port, self._login = int(broker.split(":")[1]), f"\0{username}\0{password}".encode()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(certificate, key)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._own_port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self._own_port}"
        self._threads = [threading.Thread(target=self._accept, daemon=True)]

    def __enter__(self):
        self._threads[0].start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for thread in self._threads:
            thread.join()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self._threads.append(threading.Thread(target=self._serve, args=[near], daemon=True))
                self._threads[-1].start()

    def _serve(self, plain):
        with (
            suppress(OSError, struct.error),
            plain,
            self._tls.wrap_socket(plain, server_side=True) as near,
            socket.create_connection(("127.0.0.1", self._port)) as far,
        ):
            is_known = False
            while True:
                request = _read(near)
                kind, version = struct.unpack_from("!hh", request)
                reply = request[4:8]  # its correlation id
                if kind == HANDSHAKE:
                    reply += struct.pack("!hih5s", 0, 1, 5, b"PLAIN")
                elif kind == AUTHENTICATE:
                    is_known = request.endswith(self._login)
                    reply += struct.pack("!hhi", 0 if is_known else BAD_LOGIN, -1, 0)
                elif is_known or kind == API_VERSIONS:
                    _write(far, request)
                    reply = self._adjusted(_read(far), kind, version)
                else:
                    return
                _write(near, reply)

    def _adjusted(self, reply, kind, version):
        """The broker offers SASL, and gives this address as its own."""
        if kind == API_VERSIONS and version < 3:
            (count,) = struct.unpack_from("!i", reply, 6)
            offers = struct.pack("!i6h", count + 2, HANDSHAKE, 0, 1, AUTHENTICATE, 0, 0)
            return reply[:6] + offers + reply[10:]
        return reply.replace(*(b"127.0.0.1" + n.to_bytes(4) for n in (self._port, self._own_port)))


def _read(link):
    def exactly(size):
        data = b""
        while len(data) < size and (more := link.recv(size - len(data))):
            data += more
        return data

    return exactly(*struct.unpack("!i", exactly(4)))


def _write(link, message):
    link.sendall(len(message).to_bytes(4) + message)
