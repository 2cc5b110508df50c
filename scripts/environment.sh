# Sourced by the other scripts. `use_environment EXTRAS` activates .venv, installing into it what is missing.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

use_environment() {
  local python="${PYTHON:-python$(cat .python-version)}" stamp=".venv/installed-${1:-base}"
  if [ ! -x .venv/bin/python ]; then
    command -v "$python" >/dev/null || { echo "$python was not found. Install it, or set PYTHON to its path." >&2; exit 1; }
    "$python" -m venv .venv
  fi
  source .venv/bin/activate
  if ! cmp -s pyproject.toml "$stamp"; then
    echo "Installing into .venv. The first time takes a few minutes."
    python -m pip install --quiet --editable ".${1:+[$1]}"
    cp pyproject.toml "$stamp"
  fi
}
