"""A throwaway PostgreSQL server on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from psycopg.rows import dict_row

from support.output import Json
from support.servers import HOST, free_port
from support.tools import tool
from support.waiting import wait_until

USER = "postgres"


@dataclass
class Postgres:
    port: int

    def query(self, sql: str, *parameters: Any) -> list[Json]:
        with psycopg.connect(host=HOST, port=self.port, user=USER, row_factory=dict_row) as connection:
            return connection.execute(sql.encode(), parameters).fetchall()

    def target_config(self, schema: str) -> Json:
        """The settings of target-postgres. The server trusts any password."""
        login = {"host": HOST, "port": self.port, "user": USER, "password": "unused", "database": "postgres"}
        return login | {"default_target_schema": schema}


@contextmanager
def postgres_server() -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory(prefix="tap-mongodb-postgres-") as name:
        folder, port = Path(name), free_port()
        programs, user = tool("postgresql", "postgres").resolve().parent, None
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            user = "nobody"
            shutil.chown(folder, user)
        data, log = folder / "data", folder / "server.log"
        options = ["--auth=trust", "--no-sync", "--encoding=UTF8", "--no-locale", f"--username={USER}"]
        subprocess.run([programs / "initdb", *options, data], user=user, cwd=folder, check=True, stdout=subprocess.PIPE)
        options = ["-h", HOST, "-p", str(port), "-k", "", "-F", "-c", "timezone=UTC"]
        with log.open("wb") as output:
            process = subprocess.Popen(
                [programs / "postgres", "-D", data, *options], user=user, cwd=folder, stderr=output
            )
        try:
            wait_until(lambda: process.poll() is not None or "ready to accept" in log.read_text(), "PostgreSQL")
            assert process.poll() is None, log.read_text()
            yield Postgres(port)
        finally:
            process.send_signal(signal.SIGQUIT)
            process.wait()
