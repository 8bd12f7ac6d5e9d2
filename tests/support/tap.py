"""Running the real binary."""

import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from support.catalog import Catalog
from support.output import Json, Run
from support.tools import tap_bin

TIMEOUT_SECONDS = 120


class TapProcess:
    """A running tap. Its stdout is read only on request, so a large sync is held until then."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], folder: Path) -> None:
        self.messages: list[Json] = []
        self._output = bytearray()
        self._parsed = 0
        descriptor, name = tempfile.mkstemp(dir=folder, prefix="stderr-")
        self._log = Path(name)
        with os.fdopen(descriptor, "wb") as log:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=env,
                cwd=folder,
                bufsize=0,
            )
        assert self.process.stdout is not None
        self._stdout = self.process.stdout

    @property
    def stderr(self) -> str:
        return self._log.read_text(errors="replace")

    def next_message(self, timeout: float = TIMEOUT_SECONDS) -> Json | None:
        """The next message; `None` at the end of the output, `TimeoutError` on silence."""
        while (end := self._output.find(b"\n", self._parsed)) < 0:
            if not self._read(timeout):
                return None
        self.messages.append(json.loads(self._output[self._parsed : end]))
        self._parsed = end + 1
        return self.messages[-1]

    def read_until(self, wanted: str | Callable[[Json], object]) -> Json:
        """Reads up to the next message of a type, or the next that passes a test."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while message := self.next_message(deadline - time.monotonic()):
            if message["type"] == wanted if isinstance(wanted, str) else wanted(message):
                return message
        raise AssertionError(f"the tap exited {self.process.wait()} too early:\n{self.stderr}")

    def finish(self, code: int | None = 0) -> Run:
        """Reads to the end, and checks the exit code unless it is `None`."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        try:
            while not self._stdout.closed and self._read(deadline - time.monotonic()):
                pass
            self.process.wait(TIMEOUT_SECONDS)
        finally:
            self.discard()
        if self.process.returncode != 0:
            # A kill may cut a line, and a character, in two.
            del self._output[self._output.rfind(b"\n") + 1 :]
        run = Run(self.process.returncode, self._output.decode(), self.stderr)
        assert "panicked at" not in run.stderr, run.stderr
        assert code in (None, run.code), f"exit {run.code}, not {code}:\n{run.stderr[-4000:]}"
        return run

    def stop(self, number: int = signal.SIGTERM, code: int | None = None) -> Run:
        self.process.send_signal(number)
        return self.finish(code)

    def kill(self) -> Run:
        return self.stop(signal.SIGKILL)

    def close_stdout(self) -> None:
        """Acts as a target that died."""
        self._stdout.close()

    def discard(self) -> None:
        self.process.kill()
        self.process.wait()
        self._stdout.close()

    def _read(self, timeout: float) -> bool:
        if timeout < 0 or not select.select([self._stdout], [], [], timeout)[0]:
            raise TimeoutError(f"the tap is still running:\n{self.stderr[-4000:]}")
        chunk = self._stdout.read(1 << 16)
        self._output += chunk
        return bool(chunk)


class Tap:
    """The tap with a base config. A call's `config` is laid over it, and `None` unsets a key.

    `folder` is the working directory, and receives the config, catalog and state files.
    """

    def __init__(self, folder: Path, config: Json | None = None, binary: Path | None = None) -> None:
        self.folder = folder
        self.config: Json = dict(config or {})
        self.binary = binary or tap_bin()
        self._processes: list[TapProcess] = []

    def start(
        self,
        *args: str,
        config: Json | None = None,
        catalog: Any = None,
        state: Any = None,
        env: Mapping[str, str] | None = None,
    ) -> TapProcess:
        """An empty config gives no `--config`. A `str` catalog or state is written as it is."""
        settings = {k: v for k, v in (self.config | (config or {})).items() if v is not None}
        command = [str(self.binary)]
        for name, content in (("config", settings or None), ("catalog", catalog), ("state", state)):
            if content is not None:
                command += [f"--{name}", self._write(name, content)]
        process = TapProcess([*command, *args], environment() | dict(env or {}), self.folder)
        self._processes = [p for p in self._processes if p.process.returncode is None] + [process]
        return process

    def run(self, *args: str, code: int | None = 0, **inputs: Any) -> Run:
        """Runs to the end with the inputs of `start`, and checks the exit code."""
        return self.start(*args, **inputs).finish(code)

    def discover(self, *args: str, **inputs: Any) -> Catalog:
        return Catalog(json.loads(self.run("--discover", *args, **inputs).stdout))

    def close(self) -> None:
        for process in self._processes:
            process.discard()

    def _write(self, name: str, content: Any) -> str:
        descriptor, path = tempfile.mkstemp(dir=self.folder, prefix=f"{name}-", suffix=".json")
        with os.fdopen(descriptor, "w") as file:
            file.write(content if isinstance(content, str) else json.dumps(content))
        return path


def environment() -> dict[str, str]:
    """Ours, less whatever would configure the tap or give it real credentials."""
    foreign = ("TAP_MONGODB_", "MELTANO_EXTRACT", "SINGER_SDK_", "AWS_", "AZURE_", "GOOGLE_")
    return {k: v for k, v in os.environ.items() if not k.startswith((*foreign, "LOGLEVEL"))}
