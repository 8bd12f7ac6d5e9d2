"""Proves the installed binary in argv[1]: it has its own OpenSSL, and syncs a throwaway server over TLS."""

import re
import sys
import tempfile
from pathlib import Path

from support.certificates import Authority
from support.servers import HOST, ReplicaSet
from support.tap import Tap


def prove(binary: Path, folder: Path) -> None:
    assert not re.search(rb"lib(ssl|crypto)[-.\w]*\.(so|dylib)", binary.read_bytes()), "it links a shared OpenSSL"
    authority = Authority(folder, "authority")
    identity = authority.issue("server", "/CN=db", f"subjectAltName=IP:{HOST}")
    flags = ["--tlsMode=requireTLS", f"--tlsCertificateKeyFile={identity}", f"--tlsCAFile={authority.certificate}"]
    flags.append("--tlsAllowConnectionsWithoutCertificates")
    with ReplicaSet(flags=flags, client_options={"tlsCAFile": str(authority.certificate)}) as server:
        documents = [{"_id": number, "name": f"user {number}"} for number in range(100)]
        server.client.shop.users.insert_many(documents)
        config = {"mongodb_connection_string": server.uri, "database": "shop", "tls_ca": str(authority.certificate)}
        assert Tap(folder, config, binary).run().documents("users") == documents


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        prove(Path(sys.argv[1]), Path(scratch))
