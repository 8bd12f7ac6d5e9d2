"""A few rounds of the torture run; `scripts/torture` plays as many as asked."""

from collections.abc import Iterator

import pytest
from support.torture import Scenario, Torture

SCENARIOS = [
    Scenario("replica set", "LOG_BASED", "arrow"),
    Scenario("replica set", "custom key", "record"),
    Scenario("documentdb", "INCREMENTAL", "parquet"),
    Scenario("cosmos", "FULL_TABLE", "jsonl"),
]


@pytest.fixture(scope="module")
def torture() -> Iterator[Torture]:
    with Torture() as games:
        yield games


@pytest.mark.parametrize(("seed", "scenario"), list(enumerate(SCENARIOS)), ids=str)
def test_random_faults_lose_and_alter_nothing(torture: Torture, seed: int, scenario: Scenario) -> None:
    before = torture.faults.total()
    torture.play(seed, scenario)
    assert torture.faults.total() - before >= 3
