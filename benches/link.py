"""A loopback proxy that adds latency, as a long cable does, without capping throughput."""

import socket
import time
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

from support.servers import HOST

# Bytes in flight, with the time at which they arrive. Empty bytes end the connection.
Cable = SimpleQueue[tuple[float, bytes]]


class DelayedLink:
    """Forwards `port` to a server's until the process ends."""

    def __init__(self, server_port: int, round_trip_seconds: float) -> None:
        self._server_port = server_port
        self._delay = round_trip_seconds / 2
        self._listener = socket.create_server((HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            server = socket.create_connection((HOST, self._server_port))
            for source, sink in ((client, server), (server, client)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                cable = Cable()
                Thread(target=self._receive, args=(source, cable), daemon=True).start()
                Thread(target=self._deliver, args=(cable, sink), daemon=True).start()

    def _receive(self, source: socket.socket, cable: Cable) -> None:
        with suppress(OSError):
            while chunk := source.recv(1 << 20):
                cable.put((time.monotonic() + self._delay, chunk))
        cable.put((0, b""))

    @staticmethod
    def _deliver(cable: Cable, sink: socket.socket) -> None:
        with sink, suppress(OSError):
            while True:
                due, chunk = cable.get()
                if not chunk:
                    sink.shutdown(socket.SHUT_RDWR)
                    return
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(chunk)
