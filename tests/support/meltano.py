"""A Meltano project made from the repository's own `meltano.yml`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import yaml

from support.output import Json, Run
from support.tap import environment
from support.tools import ROOT, tap_bin, tool

TIMEOUT_SECONDS = 300


class Project:
    """Edit `tap`, the extractor's entry in `meltano.yml`; each command sees the edits."""

    def __init__(self, folder: Path, config: Json) -> None:
        self.folder = folder
        self._definition = yaml.safe_load((ROOT / "meltano.yml").read_text())
        self.tap["config"] = config
        # The project finds its plugins on PATH.
        self._bin = folder / "bin"
        self._bin.mkdir()
        (self._bin / "tap-mongodb").symlink_to(tap_bin())
        (self._bin / "target-jsonl").symlink_to(tool("target-jsonl"))

    @property
    def tap(self) -> Json:
        return self._definition["plugins"]["extractors"][0]

    def remove_tap(self) -> None:
        del self._definition["plugins"]["extractors"]

    def add_loader(self, name: str, config: Json) -> None:
        loader = {"name": name, "namespace": name.replace("-", "_"), "executable": str(tool(name)), "config": config}
        self._definition["plugins"]["loaders"].append(loader)

    def run(self, *args: str, code: int = 0) -> Run:
        """Runs `meltano`, and checks its exit code."""
        (self.folder / "meltano.yml").write_text(yaml.safe_dump(self._definition, sort_keys=False))
        env = environment() | {
            "PATH": f"{self._bin}{os.pathsep}{os.environ['PATH']}",
            "MELTANO_DISABLE_TRACKING": "true",
            "MELTANO_CLI_DISABLE_VERSION_CHECK": "true",
            "NO_COLOR": "1",
        }
        done = subprocess.run(
            [tool("meltano"), *args],
            cwd=self.folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert done.returncode == code, f"meltano exited {done.returncode}:\n{done.stderr[-6000:]}"
        self._definition = yaml.safe_load((self.folder / "meltano.yml").read_text())
        return Run(done.returncode, done.stdout, done.stderr)

    def take_jsonl(self) -> dict[str, list[Json]]:
        """The rows that target-jsonl wrote since the last call, by stream."""
        output = self.folder / "output"
        files = sorted(output.glob("*.jsonl"))
        rows = {file.stem: [json.loads(line) for line in file.read_bytes().splitlines()] for file in files}
        shutil.rmtree(output, ignore_errors=True)
        return rows

    def run_to_jsonl(self, *options: str) -> dict[str, list[Json]]:
        self.run("run", *options, "tap-mongodb", "target-jsonl")
        return self.take_jsonl()
