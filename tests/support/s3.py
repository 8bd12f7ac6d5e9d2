"""An S3 server on loopback: SeaweedFS, with one user who may read and write but not make buckets."""

import json
import subprocess
import uuid
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Self
from urllib.parse import quote

from support.servers import HOST, free_port
from support.tools import tool
from support.waiting import wait_until

ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"


class S3Server:
    """The methods go through SeaweedFS's own file API, and so see what an S3 client left."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        ports: set[int] = set()
        while len(ports) < 8:
            ports.add(free_port())
        names = [f"{part}.port{rpc}" for part in ("master", "volume", "filer", "s3") for rpc in ("", ".grpc")]
        self._ports = dict(zip(names, ports, strict=True))

    @property
    def environment(self) -> dict[str, str]:
        return {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self._ports['s3.port']}",
            "AWS_ALLOW_HTTP": "true",
        }

    def __enter__(self) -> Self:
        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        user = {"name": "tap", "credentials": credentials, "actions": ["Read", "Write", "List"]}
        (self._folder / "users.json").write_text(json.dumps({"identities": [user]}))
        command = [str(tool("seaweedfs", "weed")), "server", "-s3", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}"]
        command += ["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=128"]
        command += ["-volume.max=200", "-s3.config=users.json", "-s3.port.iceberg=0"]
        command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        command += [f"-{name}={port}" for name, port in self._ports.items()]
        with (self._folder / "server.log").open("wb") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        try:
            wait_until(self._is_ready, f"SeaweedFS to start; its log is in {self._folder}")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        for name, port in self._ports.items():
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def make_bucket(self) -> str:
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self._request("POST", f"/buckets/{name}/")
        return name

    def remove_bucket(self, name: str) -> None:
        self._request("DELETE", f"/buckets/{name}?recursive=true")

    def read(self, url: str) -> bytes:
        return self._request("GET", f"/buckets/{quote(url.removeprefix('s3://'))}")

    def write(self, url: str, content: bytes) -> None:
        self._request("PUT", f"/buckets/{quote(url.removeprefix('s3://'))}", body=content)

    def list(self, url: str) -> set[str]:
        """The URLs in a folder."""
        entries = json.loads(self.read(f"{url}/"))["Entries"] or []
        return {entry["FullPath"].replace("/buckets/", "s3://", 1) for entry in entries}

    def _is_ready(self) -> bool:
        with suppress(OSError):
            self._request("GET", "/status", "s3.port")
            return bool(json.loads(self._request("GET", "/dir/assign", "master.port")).get("fid"))
        return False

    def _request(self, method: str, path: str, port: str = "filer.port", body: bytes | None = None) -> bytes:
        connection = HTTPConnection(HOST, self._ports[port], timeout=30)
        try:
            connection.request(method, path, body, headers={"Accept": "application/json"})
            response = connection.getresponse()
            if response.status >= 300:
                raise OSError(f"{method} {path}: {response.status}")
            return response.read()
        finally:
            connection.close()
