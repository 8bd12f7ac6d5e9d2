"""Loopback proxies that stand before one `mongod` or `mongos`.

`Proxy` relays bytes, TLS too, and can be slow, cut or silent. `WireProxy` reads commands, so it
can spoil a chosen one, and is the base of the DocumentDB and Cosmos DB simulations.

    with Proxy(server.port, delay=0.015) as link:  # a round trip of 30 ms
        connect(link.uri)
"""

import queue
import socket
import struct
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal, Self

import bson
from bson.codec_options import CodecOptions, DatetimeConversion
from bson.raw_bson import RawBSONDocument

from support.servers import HOST, Document

_OP_MSG = 2013
_MORE_TO_COME = 2
_HEADER = struct.Struct("<iiiiIB")  # Length, id, id answered, opcode, flags, first section's kind.
_PLAIN: CodecOptions[Document] = CodecOptions(datetime_conversion=DatetimeConversion.DATETIME_AUTO)
_RAW = _PLAIN.with_options(document_class=RawBSONDocument)
HELLO = ("hello", "isMaster", "ismaster")


class Proxy:
    """Relays each connection to `port`, holding every byte for `delay` seconds each way."""

    def __init__(self, port: int, delay: float = 0) -> None:
        self.upstream_port = port
        self.delay = delay
        self._listener = socket.create_server((HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        self.address = f"{HOST}:{self.port}"
        self.uri = f"mongodb://{self.address}/?directConnection=true"
        self._open: set[socket.socket] = set()
        self._silent: set[socket.socket] = set()
        _spawn(self._accept)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        _cut(self._listener)
        self._listener.close()
        self.drop_connections()

    def drop_connections(self) -> None:
        for connection in self._open.copy():
            _cut(connection)

    def silence_connections(self) -> None:
        """The connections now open stay open, and carry nothing more. New ones work."""
        self._silent |= self._open

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                _spawn(self._serve, self._listener.accept()[0])

    def _serve(self, client: socket.socket) -> None:
        with (
            suppress(OSError, EOFError),
            client,
            socket.create_connection((HOST, self.upstream_port)) as server,
        ):
            self._open |= {client, server}
            try:
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._relay(client, server)
            finally:
                self._open -= {client, server}
                self._silent -= {client, server}

    def _relay(self, client: socket.socket, server: socket.socket) -> None:
        replies = _spawn(self._pump, server, client)
        self._pump(client, server)
        replies.join()

    def _pump(self, source: socket.socket, target: socket.socket) -> None:
        # A second thread delivers, so that the delay costs latency and no bandwidth.
        in_flight: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

        def deliver() -> None:
            with suppress(OSError):
                while (item := in_flight.get())[1]:
                    time.sleep(max(0, item[0] - time.monotonic()))
                    target.sendall(item[1])
            _cut(target)

        delivery = _spawn(deliver)
        with suppress(OSError):
            while chunk := source.recv(1 << 20):
                if source not in self._silent:
                    in_flight.put((time.monotonic() + self.delay, chunk))
        in_flight.put((0, b""))
        delivery.join()


class Refusal(Exception):
    """An error reply, given in the server's place."""

    def __init__(self, code: int, message: str) -> None:
        self.reply: Document = {"ok": 0.0, "code": code, "errmsg": message}


# "drop" and "silence" strike after the server has run the command, so its reply is lost.
Effect = Literal["drop", "silence"] | Refusal | Callable[[], object]
Forward = Callable[[Document], Document]


@dataclass
class Fault:
    commands: Sequence[str]
    effect: Effect
    skip: int
    times: int
    when: Callable[[Document], object]
    fired: int = 0


class WireProxy(Proxy):
    """Relays command by command. It names itself as the only member of the replica set."""

    def __init__(self, port: int) -> None:
        self.commands: list[Document] = []
        self.batch_limit: int | None = None
        """The most documents in one reply, so that a small read takes many round trips."""
        self._faults: list[Fault] = []
        self._lock = threading.Lock()
        super().__init__(port)

    def inject(
        self,
        commands: Sequence[str],
        effect: Effect,
        *,
        skip: int = 0,
        times: int = 1,
        when: Callable[[Document], object] = lambda _: True,
    ) -> Fault:
        """Spoils the next matching commands. A function as `effect` runs just before them."""
        fault = Fault(commands, effect, skip, times, when)
        self._faults.append(fault)
        return fault

    def clear_faults(self) -> None:
        self._faults = []

    def seen(self, name: str) -> list[Document]:
        return [command for command in self.commands if command_name(command) == name]

    def answer(self, command: Document, forward: Forward) -> Document:
        """The reply to a command. Documents nested in a reply are `RawBSONDocument`."""
        if self.batch_limit and command_name(command) in ("find", "aggregate", "getMore"):
            options = command.get("cursor", command)
            if not command.get("singleBatch"):
                options["batchSize"] = min(options.get("batchSize", self.batch_limit), self.batch_limit)
        reply = forward(command)
        if command_name(command) in HELLO:
            # Without it, drivers poll and never ask for a stream of replies.
            reply.pop("topologyVersion", None)
            if "hosts" in reply:
                reply |= {"hosts": [self.address], "me": self.address, "primary": self.address}
        return reply

    def _relay(self, client: socket.socket, server: socket.socket) -> None:
        with client.makefile("rb") as requests, server.makefile("rb") as replies:
            while True:
                request = _read_message(requests)
                if client not in self._silent:
                    client.sendall(self._exchange(request, client, server, replies))

    def _exchange(self, request: bytes, client: socket.socket, server: socket.socket, replies: BinaryIO) -> bytes:
        _, request_id, _, opcode, flags, _ = _HEADER.unpack_from(request)
        if opcode != _OP_MSG or flags & _MORE_TO_COME:
            server.sendall(request)
            return _read_message(replies) if opcode != _OP_MSG else b""
        body, sequences = _split(request)
        command = bson.decode(body, _PLAIN)
        self.commands.append(bson.decode(body, _PLAIN))

        def forward(rewritten: Document) -> Document:
            server.sendall(_frame(0, rewritten, sequences))
            return dict(RawBSONDocument(_split(_read_message(replies))[0], _RAW))

        effect = self._due_effect(command)
        try:
            if isinstance(effect, Refusal):
                raise effect
            if callable(effect):
                effect()
            reply = self.answer(command, forward)
        except Refusal as refusal:
            reply = refusal.reply
        if effect == "drop":
            raise EOFError
        if effect == "silence":
            self._silent.add(client)
        return b"" if client in self._silent else _frame(request_id, reply)

    def _due_effect(self, command: Document) -> Effect | None:
        with self._lock:
            for fault in self._faults:
                matches = command_name(command) in fault.commands and fault.when(command)
                if matches and fault.skip:
                    fault.skip -= 1
                elif matches and fault.fired < fault.times:
                    fault.fired += 1
                    return fault.effect
        return None


def command_name(command: Document) -> str:
    return next(iter(command))


def change_stream_options(command: Document) -> Document | None:
    """The `$changeStream` stage's own options, if the command opens a change stream."""
    stages = command.get("pipeline") or [{}]
    options: Document | None = stages[0].get("$changeStream")
    return options


def _spawn(function: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def _cut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _read_message(stream: BinaryIO) -> bytes:
    prefix = stream.read(4)
    length = int.from_bytes(prefix, "little")
    message = prefix + stream.read(max(length - 4, 0))
    if len(message) < max(length, _HEADER.size):
        raise EOFError
    return message


def _split(message: bytes) -> tuple[bytes, bytes]:
    """A message's body, and the document sequences after it."""
    end = _HEADER.size + struct.unpack_from("<i", message, _HEADER.size)[0]
    return message[_HEADER.size : end], message[end:]


def _frame(answers: int, body: Mapping[str, Any], sequences: bytes = b"") -> bytes:
    content = bson.encode(body) + sequences
    return _HEADER.pack(_HEADER.size + len(content), 0, answers, _OP_MSG, 0, 0) + content
