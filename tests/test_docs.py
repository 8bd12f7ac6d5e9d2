"""What the manual shows is true: its configs validate, its commands parse and its links resolve."""

import json
import re
import shlex
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import pytest
import yaml
from support.output import Json
from support.tap import Tap
from support.tools import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SETTINGS = json.loads((ROOT / "schemas/config.schema.json").read_text())["properties"]
REQUIRED = {"mongodb_connection_string": "mongodb://127.0.0.1:1/", "database": "shop"}
BLOCK = re.compile(r"(<!-- config -->\s*)?^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def meltano_configs(node: Any) -> Iterator[Json]:
    """The tap's `config` in a piece of `meltano.yml`."""
    if isinstance(node, dict):
        if "config" in node and node.get("name", "tap-mongodb") == "tap-mongodb":
            yield node["config"]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from meltano_configs(child)


def configs(page: Path) -> Iterator[Json]:
    """Marked configs as they are, and parts of a config with the required settings added."""
    for marked, language, body in BLOCK.findall(page.read_text()):
        if marked:
            yield json.loads(body)
        elif language == "yaml":
            for config in meltano_configs(yaml.safe_load(body)):
                # Meltano would put a value in place of a variable.
                yield REQUIRED | {name: value for name, value in config.items() if not str(value).startswith("$")}
        elif language == "json" and "tap_stream_id" not in body:
            first = re.match(r'\s*{\s*"(\w+)"', body)
            if first and first[1] in SETTINGS:
                yield REQUIRED | json.loads(body)


def commands(page: Path) -> Iterator[list[str]]:
    """The arguments of each call of the tap, in blocks and in running text."""
    for arguments in re.findall(r"(?<!extractor)[\s`/]tap-mongodb +(-[^`\n]*)", page.read_text().replace("\\\n", " ")):
        words = shlex.split(arguments, comments=True)
        yield list(takewhile(lambda word: not re.match(r"\d?[|<>&;]|…|\.\.\.", word), words))


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.+)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_manual_has_configs_and_commands_to_check() -> None:
    assert sum(len(list(configs(page))) for page in PAGES) >= 10
    assert sum(len(list(commands(page))) for page in PAGES) >= 5


@each_page
def test_every_config_is_valid_with_no_warning(bare_tap: Tap, page: Path) -> None:
    for config in configs(page):
        assert bare_tap.run("--check=config", config=config).stderr == "", config


@each_page
def test_every_command_line_parses(bare_tap: Tap, page: Path) -> None:
    for arguments in commands(page):
        # Every file is an empty object, so a line that parses stops at its config and reaches no server.
        (bare_tap.folder / "empty.json").write_text("{}")
        run = bare_tap.run(*(re.sub(r"[^=]*\.json$", "empty.json", word) for word in arguments), code=None)
        assert run.code in (0, 1), f"{arguments}: {run.stderr}"


@each_page
def test_every_link_and_script_exists(page: Path) -> None:
    text = page.read_text()
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", text)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
    for script in re.findall(r"(?<![\w/])scripts/[\w/]+(?:\.\w+)?", text):
        assert (ROOT / script).exists(), script
