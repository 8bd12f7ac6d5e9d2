"""The servers that a benchmark runs against, and the routes to them."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from pymongo.errors import ConnectionFailure
from support.proxy import Proxy
from support.servers import HOST, Deployment, Node, ReplicaSet, ShardedCluster, Standalone

from benches.load import Backlog, insert, load_shapes
from benches.shapes import BACKLOG, SHAPES, SHARDED_SHAPE

ROUND_TRIP_SECONDS = 0.030
# Room for every shape but the tenfold one, so that runs measure the tap and not the disk.
CACHE = ("--wiredTigerCacheSizeGB", "4")


class Route(StrEnum):
    DIRECT = "direct"
    TLS = "TLS"
    DELAYED = "30 ms link"
    SHARDED = "sharded"


class KeptData(Deployment):
    """A one-node deployment whose data outlives it."""

    def __init__(self, data: Path, flags: Sequence[str]) -> None:
        super().__init__(flags=flags)
        self._data = data

    def _start_node(self, flags: Sequence[str], program: str = "mongod") -> Node:
        node = Node(self._bin_dir / program, self._data, flags)
        self.nodes.append(node)
        node.start()
        return node

    def __exit__(self, *_: object) -> None:
        with suppress(ConnectionFailure):
            self.client.admin.command("shutdown", force=True, timeoutSecs=0)
        os.waitpid(self.nodes[0].pid, 0)
        self.stop()


class KeptStandalone(KeptData, Standalone):
    pass


class KeptReplicaSet(KeptData, ReplicaSet):
    pass


class Lab:
    """A replica set that holds the named shapes; the other servers start on first use."""

    def __init__(self, stack: ExitStack, folder: Path, data: Path, shapes: Iterable[str], scale: float) -> None:
        self.folder = folder
        self.scale = scale
        self._stack = stack
        self._certificate = folder / "server.pem"
        data.mkdir(parents=True, exist_ok=True)
        # Loading needs no oplog. Dropping `local` also forgets the last run's port.
        with KeptStandalone(data, CACHE) as loader:
            loader.client.drop_database("local")
            load_shapes(loader.uri, shapes, scale)
        flags = [*CACHE, "--oplogSize", "2048", *self._allow_tls()]
        self.server = stack.enter_context(KeptReplicaSet(data, flags))

    def uri(self, route: Route) -> str:
        if route is Route.SHARDED:
            return self._cluster.uri
        port = self._link.port if route is Route.DELAYED else self.server.port
        tls = f"&tls=true&tlsCAFile={self._certificate}" if route is Route.TLS else ""
        return f"mongodb://{HOST}:{port}/?directConnection=true{tls}"

    def server_cpu_seconds(self, route: Route) -> float:
        """What the route's server processes have used so far."""
        deployment = self._cluster if route is Route.SHARDED else self.server
        ticks = 0
        for node in deployment.nodes:
            fields = Path(f"/proc/{node.pid}/stat").read_text().rpartition(")")[2].split()
            ticks += int(fields[11]) + int(fields[12])
        return ticks / os.sysconf("SC_CLK_TCK")

    def settle(self) -> None:
        """Makes the server write its checkpoint now, and not during a timed run."""
        self.server.client.admin.command("fsync")

    @cached_property
    def backlog(self) -> Backlog:
        collection = self.server.client[BACKLOG.database][BACKLOG.name]
        return Backlog(collection, BACKLOG.rows_each(self.scale))

    @cached_property
    def _link(self) -> Proxy:
        return self._stack.enter_context(Proxy(self.server.port, delay=ROUND_TRIP_SECONDS / 2))

    @cached_property
    def _cluster(self) -> ShardedCluster:
        """The shard key is not `_id`, so a scan has to merge both shards throughout."""
        cluster = self._stack.enter_context(ShardedCluster())
        shape = SHAPES[SHARDED_SHAPE]
        cluster.shard(f"{shape.database}.{shape.name}", {"email": 1}, {"email": "f"})
        insert(cluster.client[shape.database][shape.name], shape.documents(shape.name, self.scale))
        cluster.client.admin.command("fsync")
        return cluster

    def _allow_tls(self) -> list[str]:
        """Flags with which the server takes both TLS and plain connections."""
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "-"]
        request += ["-subj", f"/CN={HOST}", "-addext", f"subjectAltName=IP:{HOST}"]
        self._certificate.write_bytes(subprocess.run(request, check=True, capture_output=True).stdout)
        return [
            *("--tlsMode", "allowTLS", "--tlsAllowConnectionsWithoutCertificates"),
            *("--tlsCertificateKeyFile", str(self._certificate)),
            *("--tlsCAFile", str(self._certificate)),
        ]
