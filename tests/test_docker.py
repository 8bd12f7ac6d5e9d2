"""The files in docker/, as far as they can be checked without a Docker engine."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from pymongo import MongoClient
from support.servers import HOST, Node
from support.tap import Tap
from support.tools import ROOT, mongodb_bin, tool
from support.waiting import wait_until

DOCKER = ROOT / "docker"
PORTS = ["27017", "27018", "27019"]


@pytest.fixture(scope="module")
def services() -> dict[str, Any]:
    command = [tool("docker-compose"), "--file", DOCKER / "docker-compose.yml", "--profile", "tap"]
    output = subprocess.run([*command, "config", "--format", "json"], check=True, capture_output=True).stdout
    return json.loads(output)["services"]


@pytest.fixture
def nodes(tmp_path: Path) -> Iterator[list[Node]]:
    with ExitStack() as stack:
        started = [Node(mongodb_bin() / "mongod", tmp_path / port, ["--replSet", "rs0"]) for port in PORTS]
        for node in started:
            stack.callback(node.kill)
            node.start()
        yield started


def test_every_member_is_checked_and_published_on_loopback_only(services: dict[str, Any]) -> None:
    members = [service for name, service in sorted(services.items()) if name.startswith("mongodb-")]
    assert members[0]["container_name"] == "mongodb-primary"
    for member, port in zip(members, PORTS, strict=True):
        assert member["command"] == ["mongod", "--replSet", "rs0", "--bind_ip_all", "--port", port]
        [script] = member["volumes"]
        assert member["healthcheck"]["test"][-3:] == ["--port", port, script["target"]]
        assert Path(script["source"]).is_file()
    assert {member["network_mode"] for member in members[1:]} == {"service:mongodb-primary"}
    published = [port for service in services.values() for port in service.get("ports", [])]
    assert [(p["host_ip"], p["published"], str(p["target"])) for p in published] == [(HOST, p, p) for p in PORTS]


def test_the_health_check_initiates_a_set_that_the_tap_reads(
    services: dict[str, Any], nodes: list[Node], bare_tap: Tap
) -> None:
    def on_free_ports(text: str) -> str:
        return re.sub("|".join(PORTS), lambda port: str(nodes[PORTS.index(port[0])].port), text)

    script = bare_tap.folder / "replica-set.js"
    script.write_text(on_free_ports((DOCKER / "replica-set.js").read_text()))

    def healthy(node: Node) -> bool:
        # conda-forge has no mongosh; the script keeps to what both shells do alike.
        command = [tool("mongodb-4.2", "mongo"), "--quiet", "--norc", "--port", str(node.port), script]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode in (0, 1), result.stdout
        return result.returncode == 0

    assert not healthy(nodes[1])
    for node in nodes:
        wait_until(lambda node=node: healthy(node), "a healthy member")

    environment = {name: on_free_ports(value) for name, value in services["tap"]["environment"].items()}
    with MongoClient(environment["TAP_MONGODB_MONGODB_CONNECTION_STRING"]) as client:
        client[environment["TAP_MONGODB_DATABASE"]].users.insert_one({"_id": "ada"})
        assert len(client.admin.command("hello")["hosts"]) == 3
    assert bare_tap.run("--config", "ENV", env=environment).ids("users") == ["ada"]


def test_the_image_runs_as_a_plain_user_and_is_built_with_the_crates_rust() -> None:
    dockerfile = (DOCKER / "Dockerfile").read_text()
    [rust] = re.findall(r'rust-version = "(.+)"', (ROOT / "Cargo.toml").read_text())
    assert f"FROM rust:{rust}-" in dockerfile
    assert int(re.findall(r"^USER (\d+)$", dockerfile, re.MULTILINE)[-1]) > 0
