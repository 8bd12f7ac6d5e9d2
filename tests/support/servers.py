"""Throwaway MongoDB deployments on loopback.

    with ReplicaSet() as server:
        server.client.shop.users.insert_one({})
        print(server.uri)

`flags` go to every data-bearing `mongod` and beat the defaults. `client_options` go to pymongo,
which needs them when the flags turn TLS on.
"""

import atexit
import random
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pymongo import MongoClient
from pymongo.errors import ConnectionFailure

from support.tools import mongodb_bin
from support.waiting import wait_until

Document = dict[str, Any]
Client = MongoClient[Document]

HOST = "127.0.0.1"
_EXIT_PORT_TAKEN = 48


def free_port() -> int:
    """A closed loopback port, below the range that outgoing connections take theirs from."""
    while True:
        port = random.SystemRandom().randrange(12_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port


class Node:
    """One `mongod` or `mongos` process. It keeps its port and data from `kill` to `start`."""

    def __init__(self, program: Path, folder: Path, flags: Sequence[str]) -> None:
        self.folder = folder
        self.log = folder / "server.log"
        self.port = 0
        self._command = [str(program), "--bind_ip", HOST, "--nounixsocket"]
        self._command += ["--setParameter", "enableTestCommands=1", *flags]
        if program.name == "mongod":
            self._command += ["--dbpath", str(folder)]
            if "--wiredTigerCacheSizeGB" not in flags:
                self._command += ["--wiredTigerCacheSizeGB", "0.5"]
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    def start(self) -> None:
        """Returns once the process listens."""
        self.folder.mkdir(exist_ok=True)
        may_move = self.port == 0
        while True:
            if may_move:
                self.port = free_port()
            code = self._launch()
            if code is None:
                return
            # Another test process may take the port between its choice and its use.
            if not (may_move and code == _EXIT_PORT_TAKEN):
                raise RuntimeError(f"{self._command[0]} exited {code}:\n{self._logged()[-3000:]}")

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def _launch(self) -> int | None:
        with self.log.open("wb") as log:
            command = [*self._command, "--port", str(self.port)]
            process = self._process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(
            lambda: process.poll() is not None or "waiting for conn" in self._logged().lower(),
            "the server to listen",
        )
        return process.poll()

    def _logged(self) -> str:
        return self.log.read_text(errors="replace")


class Deployment:
    """Processes, their folder and a client, all gone after `stop` or at the interpreter's exit."""

    client: Client
    uri: str

    def __init__(
        self,
        *,
        flags: Sequence[str] = (),
        client_options: Mapping[str, Any] | None = None,
        bin_dir: Path | None = None,
    ) -> None:
        self.nodes: list[Node] = []
        self._flags = list(flags)
        self._client_options = dict(client_options or {})
        self._bin_dir = bin_dir or mongodb_bin()
        self._clients: list[Client] = []
        self._folder = Path(tempfile.mkdtemp(prefix="tap-mongodb-server-"))
        atexit.register(self.stop)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        try:
            self.uri = self._deploy()
            self.client = self.connect(self.uri)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        while self._clients:
            self._clients.pop().close()
        for node in self.nodes:
            node.kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def port(self) -> int:
        """The first node's port; of a cluster, the router's."""
        return self.nodes[0].port

    @property
    def version(self) -> tuple[int, int]:
        major, minor, *_ = self.client.server_info()["versionArray"]
        return major, minor

    def connect(self, uri: str, **options: Any) -> Client:
        """A client that is closed with the deployment."""
        client: Client = MongoClient(uri, **(self._client_options | options))
        self._clients.append(client)
        return client

    def direct(self, node: Node) -> Client:
        return self.connect(f"mongodb://{node.address}/?directConnection=true")

    def _deploy(self) -> str:
        """Starts the processes, and returns the connection string."""
        raise NotImplementedError

    def _start_node(self, flags: Sequence[str], program: str = "mongod") -> Node:
        node = Node(self._bin_dir / program, self._folder / str(len(self.nodes)), flags)
        self.nodes.append(node)
        node.start()
        return node

    def _start_set(self, name: str, size: int, flags: Sequence[str]) -> list[Node]:
        nodes = [self._start_node(["--replSet", name, *flags]) for _ in range(size)]
        config: Document = {
            "_id": name,
            "members": [{"_id": index, "host": node.address} for index, node in enumerate(nodes)],
            "configsvr": "--configsvr" in flags,
        }
        if size > 1:
            config["settings"] = {"electionTimeoutMillis": 1500, "heartbeatIntervalMillis": 200}
        clients = [self.direct(node) for node in nodes]
        clients[0].admin.command("replSetInitiate", config)

        def settled() -> bool:
            roles = [_role(client) for client in clients]
            return "primary" in roles and None not in roles

        wait_until(settled, f"replica set {name} to form")
        return nodes


def _role(client: Client) -> str | None:
    try:
        hello = client.admin.command("isMaster")
    except ConnectionFailure:
        return None
    return "primary" if hello["ismaster"] else "secondary" if hello.get("secondary") else None


class Standalone(Deployment):
    """One `mongod` without an oplog."""

    def _deploy(self) -> str:
        return f"mongodb://{self._start_node(self._flags).address}/"


class ReplicaSet(Deployment):
    """A replica set named `rs0`. Three members survive `primary().kill()`."""

    def __init__(self, members: int = 1, **options: Any) -> None:
        super().__init__(**options)
        self._members = members

    def primary(self) -> Node:
        """The current primary, after any election."""
        address = self.client.admin.command("isMaster")["me"]
        return next(node for node in self.nodes if node.address == address)

    def _deploy(self) -> str:
        nodes = self._start_set("rs0", self._members, self._flags)
        return f"mongodb://{','.join(node.address for node in nodes)}/?replicaSet=rs0"


class ShardedCluster(Deployment):
    """A `mongos`, a config server and two one-node shards."""

    SHARDS = ("shard0", "shard1")

    def shard(self, namespace: str, key: Document, split_at: Document) -> None:
        """Shards a collection in two chunks, one on each shard."""
        admin = self.client.admin
        admin.command("enableSharding", namespace.split(".")[0], primaryShard=self.SHARDS[0])
        admin.command("shardCollection", namespace, key=key)
        admin.command("split", namespace, middle=split_at)
        self.move_chunk(namespace, split_at, self.SHARDS[1])

    def move_chunk(self, namespace: str, holding: Document, to: str) -> None:
        self.client.admin.command("moveChunk", namespace, find=holding, to=to, _waitForDelete=True)

    def _deploy(self) -> str:
        # An idle shard holds a change stream back until its next no-op write.
        heartbeat = ["--setParameter", "periodicNoopIntervalSecs=1"]
        heartbeat += ["--setParameter", "writePeriodicNoops=true"]
        [config] = self._start_set("config", 1, ["--configsvr", *heartbeat])
        flags = ["--shardsvr", *heartbeat, *self._flags]
        shards = {name: self._start_set(name, 1, flags)[0] for name in self.SHARDS}
        router = self._start_node(["--configdb", f"config/{config.address}"], "mongos")
        self.nodes.insert(0, self.nodes.pop())
        admin = self.direct(router).admin
        for name, node in shards.items():
            admin.command("addShard", f"{name}/{node.address}", name=name)
        admin.command("balancerStop")
        return f"mongodb://{router.address}/"
