"""Where the tap and the programs that `scripts/lib/tools.sh` installs are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def tools_dir() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TAP_TOOLS_DIR") or cache / "tap-mongodb-tools")


def tool(name: str, program: str | None = None) -> Path:
    """A program of an installed tool: `tool("meltano")`, `tool("python-tap", "tap-mongodb")`."""
    path = tools_dir() / name / "bin" / (program or name)
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: `. scripts/lib/tools.sh; need {name}`")
    return path


def mongodb_bin() -> Path:
    """The folder that holds `mongod` and `mongos`."""
    if folder := os.environ.get("MONGODB_BIN"):
        return Path(folder)
    return tool(f"mongodb-{os.environ.get('MONGODB_VERSION') or '8.0'}", "mongod").parent


def tap_bin() -> Path:
    return Path(os.environ.get("TAP_BIN") or ROOT / "target/debug/tap-mongodb").absolute()
