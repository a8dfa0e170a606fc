#!/bin/sh
# Runs check.py with the flags given. PYTHON names a Python that has torch and transformers.
# llmduel's libraries come from the wheels in .gpu-wheels if that is there, which needs no network and no make.
set -eu
cd "$(dirname "$0")/../.."
python=${PYTHON:-python3}
if [ -d .gpu-wheels ]; then
    libraries=$(mktemp -d)
    trap 'rm -rf "$libraries"' EXIT
    "$python" -m pip install --quiet --no-index --no-deps --no-compile --target "$libraries" .gpu-wheels/*.whl
    PYTHONPATH="$PWD:$libraries" "$python" tests/gpu/check.py --python "$python" "$@"
else
    make --silent .venv/installed
    .venv/bin/python tests/gpu/check.py --python "$python" "$@"
fi
