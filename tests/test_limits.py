"""Input just past each stated limit is refused by name, under a cap on memory and processor time."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import pytest
from pymongo.database import Database
from support.output import Json
from support.tap import Tap
from support.tools import tap_bin

OFFLINE = {"mongodb_connection_string": "mongodb://127.0.0.1:1/", "database": "shop"}
MEMORY_KIB = 1 << 20
CPU_SECONDS = 20


@pytest.fixture
def capped(tmp_path: Path) -> Iterator[Tap]:
    wrapper = tmp_path / "capped"
    limits = f"ulimit -d {MEMORY_KIB}\nulimit -t {CPU_SECONDS}"
    wrapper.write_text(f'#!/bin/sh\n{limits}\nexec {shlex.quote(str(tap_bin()))} "$@"\n')
    wrapper.chmod(0o755)
    runner = Tap(tmp_path, OFFLINE, wrapper)
    yield runner
    runner.close()


def mapping(expression: str) -> Json:
    return {"stream_maps": {"things": {"made": expression}}}


@pytest.mark.parametrize(("kind", "mib"), [("config", 16), ("catalog", 256), ("state", 64)])
def test_a_file_a_byte_too_large(capped: Tap, kind: str, mib: int) -> None:
    with (capped.folder / "large.json").open("wb") as file:
        file.truncate((mib << 20) + 1)
    assert f"limit of {mib} MiB" in capped.run(f"--{kind}", "large.json", code=1).stderr


@pytest.mark.parametrize("kind", ["config", "catalog", "state"])
def test_a_file_a_level_too_deep(capped: Tap, kind: str) -> None:
    (capped.folder / "deep.json").write_text('{"a":' * 128 + "1" + "}" * 128)
    assert "recursion limit" in capped.run(f"--{kind}", "deep.json", code=1).stderr


@pytest.mark.parametrize(
    ("within", "past", "named"),
    [
        (repr("x" * 99_998), repr("x" * 99_999), "100000"),
        ("(" * 32 + "1" + ")" * 32, "(" * 33 + "1" + ")" * 33, "32"),
        ("+".join("1" * 100), "+".join("1" * 102), "100"),
        (" or ".join("1" * 301), " or ".join("1" * 302), "300"),
    ],
    ids=["length", "brackets", "operations", "operators"],
)
def test_an_expression_just_too_large(capped: Tap, within: str, past: str, named: str) -> None:
    capped.run("--check=config", config=mapping(within))
    assert named in capped.run("--check=config", config=mapping(past), code=1).stderr.replace(",", "")


@pytest.mark.parametrize(
    ("expression", "named"),
    [("len('x' * 130_000_000)", "steps"), ("len([0] * 2_000_001)", "steps"), ("2 ** 1024 > 0", "bits")],
)
def test_too_much_work_on_a_row(capped: Tap, tap: Tap, db: Database[Json], expression: str, named: str) -> None:
    db.things.insert_one({})
    run = capped.run(config=tap.config | mapping(expression), code=1)
    assert named in run.stderr and run.rows() == []
