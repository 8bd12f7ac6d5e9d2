"""Every case: a run of the tap, and its targets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from benches.jobs import Floor, Job, Mongodump, PyMongoArrow
from benches.lab import Route
from benches.shapes import BACKLOG, SHARDED_SHAPE
from benches.taps import TapJob, Task
from benches.targets import Either, Faster, Memory, Target, Under, Within

OUTPUTS = ("record", "arrow", "parquet", "jsonl")
MAIN_SHAPES = ("flat", "nested")


@dataclass(frozen=True)
class Case:
    name: str
    job: TapJob
    targets: tuple[Target, ...]

    @property
    def jobs(self) -> list[Job]:
        return [self.job, *(job for target in self.targets for job in target.jobs)]


def case(name: str, job: TapJob, *targets: Target) -> Case:
    """Every sync is also held to a memory limit, with room for four documents that are huge."""
    limit = (128 if job.output == "record" else 200) + (20 if job.data == "large_5mb" else 0)
    memory = () if job.task is Task.DISCOVER else (Memory(limit),)
    return Case(name, job, (*targets, *memory))


def python(job: TapJob) -> TapJob:
    return replace(job, python=True)


def scan_targets(job: TapJob) -> list[Target]:
    """Those of the `object` layout on the main shapes."""
    match job.output:
        case "record":
            return [Faster(python(job), 40), Within(Mongodump(job.data), 1.25)]
        case "arrow":
            return [Faster(python(job), 15), Faster(PyMongoArrow(job.data), 3)]
        case "parquet":
            return [Faster(PyMongoArrow(job.data, output="parquet"), 2)]
        case _:
            return [Faster(python(job), 20)]


def outputs_by_layouts() -> Iterator[Case]:
    for data in MAIN_SHAPES:
        for output in OUTPUTS:
            job = TapJob(data, output=output)
            name = f"scan/{data}/{output}"
            yield case(f"{name}/object", job, *scan_targets(job))
            yield case(f"{name}/columns", replace(job, layout="columns"), Within(job, 1.2))
            yield case(f"{name}/flat", replace(job, layout="flat"), Within(job))


def other_scans() -> Iterator[Case]:
    for data in MAIN_SHAPES:
        peer = python(TapJob(data))
        natural = TapJob(data, task=Task.NATURAL_ORDER)
        yield case(f"natural/{data}", natural, Within(Mongodump(data), 0.8))
        yield case(f"custom-key/{data}", TapJob(data, task=Task.CUSTOM_KEY), Faster(peer))
        yield case(f"snapshot/{data}/record", TapJob(data, task=Task.SNAPSHOT), Faster(peer, 15))
    to_files = TapJob("nested", task=Task.SNAPSHOT, output="parquet")
    yield case("snapshot/nested/parquet", to_files, Within(replace(to_files, task=Task.SCAN)))


def against_python_or_floor(job: TapJob, peer: TapJob) -> Target:
    return Either(Faster(python(peer), 15), Within(Floor(job.data, job.route), 1.25))


def shapes() -> Iterator[Case]:
    for data in ("wide", "large_1mb", "large_5mb", "deep", "text", "doubles", "decimals", "tiny"):
        job = TapJob(data)
        yield case(f"shape/{data}/record", job, against_python_or_floor(job, job))
        for output in OUTPUTS[1:] if data in ("wide", "large_1mb") else ("parquet",):
            yield case(f"shape/{data}/{output}", replace(job, output=output), Within(job))
    # The Python tap skips other keys than ObjectIds, so it reads like documents that have those.
    for data in ("string_keys", "uuid_keys", "clustered_keys"):
        job = TapJob(data)
        yield case(f"keys/{data}", job, against_python_or_floor(job, TapJob("flat_tenth")))


def changes() -> Iterator[Case]:
    job = TapJob(BACKLOG.name, task=Task.CHANGES)
    yield case("changes/record", job, Faster(python(job), 8))
    yield case("changes/columns", replace(job, layout="columns"), Within(job, 1.2))
    yield case("changes/jsonl", replace(job, output="jsonl"), Within(job))
    yield case("idle/scan", TapJob("flat_tenth", task=Task.IDLE_SCAN), Under(0.1))
    yield case("idle/changes/1", TapJob("flat_tenth", task=Task.IDLE_CHANGES), Under(1))
    yield case("idle/changes/200", TapJob("tiny", task=Task.IDLE_CHANGES, share=0.1), Under(2))


def maps() -> Iterator[Case]:
    # The Python tap's maps reach top-level properties only, so both run in the `flat` layout.
    mapped = TapJob("nested_fifth", task=Task.MAP, layout="flat")
    flattened = TapJob("nested_fifth", task=Task.FLATTEN)
    for name, job in (("map", mapped), ("flatten", flattened)):
        yield case(f"{name}/record", job, Faster(python(job), 30))
        yield case(f"{name}/parquet", replace(job, output="parquet"), Within(job))


def discovery() -> Iterator[Case]:
    small = TapJob("flat_tenth", task=Task.DISCOVER)
    yield case("discover/100k", small, Under(0.3))
    # "The same time", give or take the noise of so short a run.
    yield case("discover/1m", replace(small, data="flat"), Under(0.3), Within(small, 1.5))
    many = TapJob("tiny", task=Task.DISCOVER, share=0.5)
    yield case("discover/1000-collections", many, Faster(python(many), 1))


def memory() -> Iterator[Case]:
    yield case("memory/stalled", TapJob("nested", task=Task.STALLED))
    # What a machine with 8 or more cores runs by default.
    for data, output in (("flat", "record"), ("nested", "parquet"), ("large_5mb", "parquet")):
        yield case(f"memory/8-threads/{data}/{output}", TapJob(data, task=Task.EIGHT_THREADS, output=output))
    for output in OUTPUTS:
        yield case(f"memory/tenfold/{output}", TapJob("flat_tenfold", output=output))


def routes() -> Iterator[Case]:
    for data in MAIN_SHAPES:
        job = TapJob(data, Route.DELAYED)
        yield case(f"delayed/{data}", job, Faster(replace(job, task=Task.ONE_CURSOR), 2))
    for name, route in (("tls", Route.TLS), ("sharded", Route.SHARDED)):
        job = TapJob(SHARDED_SHAPE, route)
        yield case(name, job, against_python_or_floor(job, job), Within(Mongodump(job.data, route)))


# The tenfold shape flushes the server's cache, and an idle cluster still costs CPU: both come last.
GROUPS = (outputs_by_layouts, other_scans, shapes, changes, maps, discovery, memory, routes)
CASES = [each for group in GROUPS for each in group()]
