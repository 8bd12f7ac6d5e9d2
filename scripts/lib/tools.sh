# shellcheck shell=bash
# Installs, on first use, the programs that tests, demo and benchmarks run. Source this file.
# Each tool has a folder of its own under $TOOLS, as their pins clash.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
TOOLS=${TAP_TOOLS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/tap-mongodb-tools}
export TAP_TOOLS_DIR=$TOOLS
export MELTANO_DISABLE_TRACKING=true MELTANO_CLI_DISABLE_VERSION_CHECK=true

# installed NAME PACKAGE...: whether $TOOLS/NAME was made from exactly these packages.
installed() {
  [[ -f $TOOLS/$1/.packages && $(<"$TOOLS/$1/.packages") == "${*:2}" ]]
}

conda_tool() {
  installed "$@" && return
  command -v micromamba >/dev/null || {
    echo "micromamba is needed to install $1 from conda-forge; install it first." >&2
    exit 1
  }
  echo "Installing ${*:2} from conda-forge" >&2
  rm -rf "${TOOLS:?}/$1"
  micromamba create --quiet --yes --prefix "$TOOLS/$1" --override-channels --channel conda-forge "${@:2}" >&2
  echo "${*:2}" >"$TOOLS/$1/.packages"
}

python_tool() {
  installed "$@" && return
  conda_tool uv uv
  echo "Installing ${*:2} from PyPI" >&2
  rm -rf "${TOOLS:?}/$1"
  "$TOOLS/uv/bin/uv" venv --quiet --no-python-downloads --python python3 "$TOOLS/$1"
  "$TOOLS/uv/bin/uv" pip install --quiet --compile-bytecode --python "$TOOLS/$1/bin/python" "${@:2}"
  echo "${*:2}" >"$TOOLS/$1/.packages"
}

# need TOOL...: installs each one unless it is there.
need() {
  local tool
  for tool; do
    case $tool in
      # MONGODB_BIN names a folder that holds mongod and mongos; set it to use your own.
      mongodb)
        if [[ -z ${MONGODB_BIN:-} ]]; then
          local version=${MONGODB_VERSION:-8.0}
          conda_tool "mongodb-$version" "mongodb=$version"
          export MONGODB_BIN=$TOOLS/mongodb-$version/bin
        fi
        ;;
      mongodb-4.2) conda_tool "$tool" mongodb=4.2 ;;
      # Everything that the end-to-end tests run.
      suite) need python mongodb mongodb-4.2 mongo-tools seaweedfs postgresql docker-compose meltano target-jsonl target-postgres target-duckdb python-tap ;;
      # PostgreSQL refuses to run as root, and the user that runs it instead cannot enter root's home.
      postgresql)
        if [[ $EUID != 0 ]]; then
          conda_tool "$tool" "$tool"
        elif [[ ! -L $TOOLS/$tool ]] || ! installed "$tool" "$tool"; then
          TOOLS=/var/cache/tap-mongodb-tools conda_tool "$tool" "$tool"
          mkdir -p "$TOOLS" && rm -rf "${TOOLS:?}/$tool"
          ln -s "/var/cache/tap-mongodb-tools/$tool" "$TOOLS/$tool"
        fi
        ;;
      mongo-tools | seaweedfs | docker-compose | cargo-deny) conda_tool "$tool" "$tool" ;;
      meltano | target-jsonl | target-duckdb | maturin) python_tool "$tool" "$tool" ;;
      target-postgres) python_tool "$tool" meltanolabs-target-postgres pyarrow ;;
      python-tap) python_tool "$tool" meltanolabs-tap-mongodb==0.4.1 faker ;;
      # Independent readers of our output, the peers of the benchmark, and the Python linters.
      python) python_tool "$tool" pymongo pymongoarrow pyarrow duckdb singer-sdk nanoarrow faker pyyaml types-pyyaml jsonschema "psycopg[binary]" pytest pytest-xdist ruff mypy ;;
      *)
        echo "unknown tool: $tool" >&2
        exit 1
        ;;
    esac
  done
}
