"""The command line, config sources, logs and the published schemas."""

import json
import os
import pty
import re
import subprocess
from datetime import UTC, datetime

import jsonschema
import pytest
from bson import ObjectId
from pymongo.database import Database
from support.output import Json
from support.servers import Document, free_port
from support.tap import Tap, environment
from support.tools import ROOT, tap_bin

OFFLINE = {"mongodb_connection_string": "mongodb://127.0.0.1:1/", "database": "shop"}
SECRET = "hunter2-s3cret"
PLAIN_LINE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} \| [A-Z ]{8} \| \S+ \| .+")


def write(tap: Tap, name: str, content: Json | str, encoding: str = "utf-8") -> str:
    text = content if isinstance(content, str) else json.dumps(content, indent=2, ensure_ascii=False)
    (tap.folder / name).write_bytes(text.encode(encoding))
    return name


def published(name: str) -> Json:
    return json.loads((ROOT / f"schemas/{name}.schema.json").read_text())


@pytest.fixture
def users(db: Database[Document]) -> list[str]:
    """Three users, created on the first three days of 2024."""
    ids = [ObjectId.from_datetime(datetime(2024, 1, day, 12, tzinfo=UTC)) for day in (1, 2, 3)]
    db.users.insert_many({"_id": _id, "name": "Zoë", "address": {"city": "Oslo"}} for _id in ids)
    return [str(_id) for _id in ids]


def test_about_describes_the_published_settings_without_a_valid_config(bare_tap: Tap) -> None:
    about = json.loads(bare_tap.run("--about", "--format", "json", config={"databse": 1}).stdout)
    assert about["settings"] == published("config")
    assert {"catalog", "state", "discover", "batch", "structured-logging"} <= set(about["capabilities"])
    assert bare_tap.run("--version").stdout == f"tap-mongodb v{about['version']}\n"
    for arguments in ([], ["--format=markdown"]):
        text = bare_tap.run("--about", *arguments).stdout
        assert all(name in text for name in about["settings"]["properties"])


@pytest.mark.parametrize(
    "arguments",
    [
        "--nope",
        "--catalog missing.json",
        "--state missing.json",
        "--discover --check",
        "--format json",
        "--test=nope",
        "--catalog - --state -",
    ],
)
def test_bad_usage_exits_2_with_nothing_on_stdout(bare_tap: Tap, arguments: str) -> None:
    run = bare_tap.run(*arguments.split(), config=OFFLINE, code=2)
    assert run.stdout == "" and "error" in run.stderr


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({}, "pass --config"),
        ({"config": {"database": "shop"}}, "no default host"),
        ({"config": OFFLINE | {"filter_collection": []}}, "did you mean `filter_collections`"),
        ({"config": OFFLINE | {"filter_collections": ["("]}}, "filter_collections"),
        ({"config": OFFLINE | {"stream_maps": {"users": {"a": "1 +"}}}}, "1 +"),
        ({"config": OFFLINE | {"batch_config": {"encoding": {"format": "jsonl", "compression": "xz"}}}}, "gzip, zstd"),
        ({"config": OFFLINE, "catalog": '{"streams": [],}'}, "line 1 column"),
        ({"config": OFFLINE, "catalog": {"bookmarks": {}}}, "`streams` array"),
        ({"config": OFFLINE, "catalog": "[" * 100_000}, "recursion limit"),
        ({"config": OFFLINE, "state": '{"bookmarks": '}, "state file"),
        ({"config": OFFLINE, "state": "[]"}, "state"),
    ],
)
def test_bad_input_is_one_line_that_names_the_cause_before_connecting(bare_tap: Tap, inputs: Json, cause: str) -> None:
    run = bare_tap.run(code=1, **inputs)
    [line] = run.stderr.splitlines()
    assert cause in line and PLAIN_LINE.fullmatch(line) and run.stdout == ""


def test_an_unrelated_setting_is_only_a_warning(bare_tap: Tap) -> None:
    run = bare_tap.run("--check=config", config=OFFLINE | {"owner\n\x1b[2J": SECRET})
    [line] = run.stderr.splitlines()
    assert "WARNING" in line and r"owner\n\u001b[2J" in line and SECRET not in line


@pytest.mark.usefixtures("users")
def test_later_files_beat_earlier_ones_the_environment_beats_files_and_dotenv_beats_that(tap: Tap) -> None:
    later = ["-c", write(tap, "later.json", {"prefix": "later"})]
    inputs: Json = {"config": {"prefix": "first"}, "env": {"TAP_MONGODB_PREFIX": "env"}}
    assert tap.discover(*later, **inputs).names == ["later_users"]
    assert tap.discover("--config", "ENV", *later, **inputs).names == ["env_users"]
    write(tap, ".env", "# Saved on Windows\r\nTAP_MONGODB_PREFIX='dotenv'\r\n", "utf-8-sig")
    assert tap.discover("--config", "ENV", *later, **inputs).names == ["dotenv_users"]
    assert tap.discover(*later, **inputs).names == ["later_users"]


def test_the_environment_alone_configures_every_kind_of_setting(tap: Tap, users: list[str]) -> None:
    settings = tap.config | {
        "filter_collections": "users,use.*",
        "add_record_metadata": "Yes",
        "sample_size": "5",
        "start_date": "2024-01-02",
        "batch_config": json.dumps({"storage": {"root": str(tap.folder)}}),
        "batch_config_encoding_format": "jsonl",
    }
    tap.config = {}
    run = tap.run("--config=ENV", env={f"TAP_MONGODB_{name.upper()}": text for name, text in settings.items()})
    assert run.of_type("BATCH") and run.ids() == users[1:]
    assert all("_sdc_extracted_at" in row for row in run.rows())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_as_people_save_and_type_them(
    tap: Tap, db: Database[Document], users: list[str], encoding: str
) -> None:
    catalog = tap.discover().replicate("log_based")
    state = tap.run(catalog=catalog).state
    db.users.delete_one({"_id": ObjectId(users[0])})
    config = {name: f" {value}\n" for name, value in tap.config.items()}
    config |= {"document_layout": "OBJECT", "start_date": "2024/01/01 08:30", "max_retries": "2"}
    tap.config = {}
    arguments = []
    for name, content in (("config", config), ("catalog", catalog), ("state", state)):
        text = json.dumps(content, indent="\t", ensure_ascii=False).replace("\n", "\r\n") + "\r\n"
        arguments += [f"--{name}", write(tap, f"{name}.json", text, encoding)]
    assert [(row["operation_type"], row["object_id"]) for row in tap.run(*arguments).rows()] == [("delete", users[0])]


def test_a_state_file_may_be_empty_or_hold_every_state_that_a_target_printed(tap: Tap, users: list[str]) -> None:
    first = tap.run(state="")
    assert first.ids() == users
    assert tap.run(state=f"{{}}\n{json.dumps(first.state)}\n").ids() == []


def test_a_catalog_comes_from_stdin_under_its_older_flag(tap: Tap, db: Database[Document], users: list[str]) -> None:
    db.others.insert_one({})
    command = [tap_bin(), "-c", write(tap, "config.json", tap.config), "--properties", "-"]
    catalog = json.dumps(tap.discover().select("users")).encode()
    done = subprocess.run(command, input=catalog, cwd=tap.folder, env=environment(), capture_output=True, check=True)
    messages = map(json.loads, done.stdout.splitlines())
    assert [message["record"]["object_id"] for message in messages if message["type"] == "RECORD"] == users


@pytest.mark.usefixtures("users")
def test_test_sends_one_record_of_each_stream_or_only_schemas(tap: Tap, db: Database[Document]) -> None:
    db.orders.insert_many([{}, {}])
    run = tap.run("--test")
    assert (len(run.records("users")), len(run.records("orders"))) == (1, 1)
    assert [message["type"] for message in tap.run("--test=schema").messages] == ["SCHEMA", "SCHEMA"]


@pytest.mark.usefixtures("users")
@pytest.mark.parametrize("arguments", [["--about"], ["--discover"], ["--check"], []])
def test_a_closed_stdout_is_a_failure_and_no_panic(tap: Tap, arguments: list[str]) -> None:
    reader, writer = os.pipe()
    os.close(reader)
    command = [tap_bin(), "-c", write(tap, "config.json", tap.config), *arguments]
    done = subprocess.run(command, cwd=tap.folder, env=environment(), stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 1 and "stdout" in done.stderr and "panicked" not in done.stderr


@pytest.mark.usefixtures("users")
def test_plain_logs_carry_metrics_in_the_sdk_form_and_obey_the_level(tap: Tap) -> None:
    lines = tap.run().stderr.splitlines()
    assert all(PLAIN_LINE.fullmatch(line) for line in lines)
    metrics = [json.loads(line.split("METRIC: ")[1]) for line in lines if "METRIC: " in line]
    assert {metric["tags"]["stream"] for metric in metrics} == {"users"}
    assert sum(metric["value"] for metric in metrics if metric["metric"] == "record_count") == 3
    assert [metric["tags"]["status"] for metric in metrics if metric["type"] == "timer"] == ["succeeded"]
    assert tap.run(env={"TAP_MONGODB_LOGLEVEL": "Warning", "LOGLEVEL": "debug"}).stderr == ""


def test_a_terminal_gets_a_progress_bar_while_stdout_stays_protocol(tap: Tap, db: Database[Document]) -> None:
    db.users.insert_many({"text": "x" * 1000} for _ in range(5000))
    terminal, tap_side = pty.openpty()
    command = [tap_bin(), "-c", write(tap, "config.json", tap.config)]
    env = environment() | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=tap.folder, env=env, stdout=subprocess.PIPE, stderr=tap_side) as process:
        os.close(tap_side)
        # Nobody reads stdout yet, so the sync cannot end before the bar is drawn.
        shown = b""
        while b"rows/s" not in shown:
            shown += os.read(terminal, 4096)
        output, _ = process.communicate()
    os.close(terminal)
    assert "░".encode() in shown
    assert sum(json.loads(line)["type"] == "RECORD" for line in output.splitlines()) == 5000


def test_no_misplaced_or_malformed_secret_is_echoed_at_any_level(bare_tap: Tap) -> None:
    uri = f"mongodb://ada:{SECRET}@127.0.0.1:{free_port()}/?serverSelectionTimeoutMS=200"
    config = {"mongodb_connection_string": uri, "database": "shop"}
    write(bare_tap, ".env", f"TAP_MONGODB_PASSWORD='{SECRET}\n")
    attempts: list[tuple[list[str], Json | None]] = [
        ([], config),
        (["--check"], config),
        ([], config | {"password": [SECRET], "pasword": SECRET, "sample_size": SECRET, "stream_maps": SECRET}),
        ([], config | {"mongodb_connection_string": uri.replace("mongodb://", "mongo:/")}),
        ([], {"database": "shop", "documentdb_credential_json_string": f'{{"password": "{SECRET}", "port": []}}'}),
        (["--config", write(bare_tap, "torn.json", json.dumps(config)[:-1])], None),
        (["--config", json.dumps(config)], None),
        (["--config", uri], None),
        (["--config", "ENV"], None),
        ([uri], None),
        (["--catalog", uri], None),
    ]
    for arguments, settings in attempts:
        run = bare_tap.run(*arguments, config=settings, env={"LOGLEVEL": "debug"}, code=None)
        assert run.code in (1, 2) and SECRET not in run.stdout + run.stderr, run.stderr


@pytest.mark.usefixtures("users")
def test_real_catalogs_and_states_match_the_published_schemas(tap: Tap, db: Database[Document]) -> None:
    db.mixed.insert_many([{"_id": 1, "n": 1}, {"_id": "a", "n": [{"b": None}]}, {"n": 2.5}])
    db.create_collection("empty")
    db.command("create", "view", viewOn="users", pipeline=[])
    for layout in ("object", "columns"):
        config = {"document_layout": layout, "emit_activate_version_messages": True}
        jsonschema.validate(tap.config | config, published("config"))
        for method, key in (("INCREMENTAL", None), ("INCREMENTAL", "n"), ("FULL_TABLE", None), ("LOG_BASED", None)):
            catalog = tap.discover(config=config)
            jsonschema.validate(catalog, published("catalog"))
            db.mixed.update_many({"n": {"$type": "array"}}, {"$set": {"n": "text"}})
            jsonschema.validate(catalog.replicate(method, key=key), published("catalog"))
            run = tap.run(config=config, catalog=catalog)
            assert run.state["bookmarks"]
            for state in run.states:
                jsonschema.validate(state, published("state"))
    assert not jsonschema.Draft7Validator(published("catalog")).is_valid({"streams": [{"schema": {}}]})
    assert not jsonschema.Draft7Validator(published("state")).is_valid({"bookmarks": {"users": []}})
