# Sourced by the other scripts. `use_venv EXTRAS` leaves us in the checkout, with .venv ready and on PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
cache="${XDG_CACHE_HOME:-$HOME/.cache}/loopguard-tests"

use_venv() {
    if [ ! -x .venv/bin/python ]; then
        for python in ${PYTHON:-} python3 python3.14 python3.13 python3.12 python3.11 ""; do
            [ -n "$python" ] || { echo "loopguard needs Python 3.11 or later." >&2; exit 1; }
            "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
        done
        "$python" -m venv .venv || { rm -rf .venv; exit 1; }
    fi
    export PATH="$PWD/.venv/bin:$PATH"
    local stamp=".venv/installed-${1:-core}"
    if ! cmp -s pyproject.toml "$stamp"; then
        echo "Setting up .venv ..." >&2
        python -m pip install --quiet --disable-pip-version-check --editable ".${1:+[$1]}"
        cp pyproject.toml "$stamp"
    fi
}
