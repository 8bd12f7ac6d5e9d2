"""What users stored with each format version still opens: the sync goes on, into files like the earlier ones."""

import json
from collections.abc import Iterator
from pathlib import Path

import pytest
from support import stored
from support.output import batch_paths, read_batch, read_table
from support.servers import ReplicaSet
from support.tap import Tap
from support.tools import ROOT
from support.values import files

NEW = [stored.STORED_ROWS, stored.STORED_ROWS + 1]


@pytest.fixture(scope="module")
def server() -> Iterator[ReplicaSet]:
    """A server of its own, whose log is whole, so that it serves the stored position."""
    with ReplicaSet() as replica_set:
        stored.insert(replica_set.client[stored.DATABASE], range(NEW[-1] + 1))
        yield replica_set


@pytest.mark.parametrize("folder", sorted(ROOT.glob("tests/stored/*")), ids=lambda folder: folder.name)
@pytest.mark.parametrize("file_format", stored.FORMATS)
def test_a_stored_sync_goes_on(server: ReplicaSet, bare_tap: Tap, folder: Path, file_format: str) -> None:
    catalog, state = (json.loads((folder / f"{name}.json").read_text()) for name in ("catalog", "state"))
    config = stored.config(server) | files(file_format, bare_tap.folder)
    run = bare_tap.run(config=config, catalog=catalog, state=state)

    assert "afresh" not in run.stderr
    for stream in set(stored.STREAMS) - {"changes"}:
        assert [row["n"] for row in run.rows(stream)] == NEW, stream
    # Every insert is later than the stored position, and no snapshot repeats them.
    assert [row["operation_type"] for row in run.rows("changes")] == ["insert"] * (NEW[-1] + 1)

    [batch], earlier = run.of_type("BATCH", "by_id"), folder / f"by_id.{file_format}"
    rows = read_batch(batch | {"manifest": [str(earlier)]}) + read_batch(batch)
    assert [row["n"] for row in rows] == list(range(NEW[-1] + 1))
    assert len({tuple(row) for row in rows}) == 1
    if file_format != "jsonl":
        assert read_table(earlier, file_format).schema == read_table(*batch_paths(batch), file_format).schema
