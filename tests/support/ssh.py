"""A real `sshd` on loopback, and tunnels through it. It reads none of the user's keys or settings."""

import getpass
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from support.servers import HOST, free_port
from support.waiting import wait_until


@contextmanager
def _listening(command: Sequence[str], port: int, log: Path) -> Iterator[None]:
    with log.open("wb") as output, subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=output) as process:

        def is_open() -> bool:
            assert process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex((HOST, port)) == 0

        try:
            wait_until(is_open, f"{command[0]} to listen")
            yield
        finally:
            process.kill()


class Bastion:
    def __init__(self, folder: Path, port: int) -> None:
        self._folder = folder
        self._port = port

    @contextmanager
    def tunnel(self, to: str | None = None) -> Iterator[int]:
        """The local port of `ssh -L` to an address, or without one of `ssh -D`."""
        port = free_port()
        command = ["ssh", "-N", "-F", "none", "-p", str(self._port), "-i", str(self._folder / "user")]
        command += ["-L", f"{HOST}:{port}:{to}"] if to else ["-D", f"{HOST}:{port}"]
        command += ["-oBatchMode=yes", "-oIdentitiesOnly=yes", "-oIdentityAgent=none", "-oExitOnForwardFailure=yes"]
        command += [f"-oUserKnownHostsFile={self._folder / 'known_hosts'}", f"{getpass.getuser()}@{HOST}"]
        with _listening(command, port, self._folder / f"ssh-{port}.log"):
            yield port

    def forwarded_to(self, port: int) -> bool:
        return f"target {HOST} port {port}" in (self._folder / "sshd.log").read_text()


@contextmanager
def bastion(folder: Path, only_port: int | None = None) -> Iterator[Bastion]:
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    assert sshd, "sshd is missing: install openssh-server"
    if os.geteuid() == 0:
        # As root, sshd needs the folder that its service would have made.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    port = free_port()
    (folder / "known_hosts").write_text(f"[{HOST}]:{port} {(folder / 'host.pub').read_text()}")
    settings = [
        f"ListenAddress {HOST}:{port}",
        f"HostKey {folder / 'host'}",
        f"AuthorizedKeysFile {folder / 'user.pub'}",
        "AuthenticationMethods publickey",
        f"PermitOpen {HOST}:{only_port or '*'}",
        "MaxSessions 0",
        "StrictModes no",
        "PidFile none",
        "LogLevel DEBUG1",
    ]
    (folder / "sshd_config").write_text("\n".join(settings) + "\n")
    with _listening([sshd, "-D", "-e", "-f", str(folder / "sshd_config")], port, folder / "sshd.log"):
        yield Bastion(folder, port)
