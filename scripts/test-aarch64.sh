#!/usr/bin/env bash
# Cross-compiles the native core for aarch64 and runs tests under emulation: scripts/test-aarch64.sh FOLDER [PYTEST ARGUMENTS]
# It needs Debian's g++-aarch64-linux-gnu and qemu-user, cmake, micromamba and uv. FOLDER is kept for the next run.
set -euo pipefail
work=$(realpath -m "${1:?name a folder to work in}")
shift
cd "$(dirname "$0")/.."
unset PYTHONPYCACHEPREFIX
export PYTHONPATH=$work/packages SKYSIFT_CUDA=0 CI=true

if [ ! -d "$work/packages" ]; then
  micromamba create -qy -p "$work/env" --platform linux-aarch64 -c conda-forge --no-pyc python=3.11
  uv pip install -q --target "$work/packages" --python-platform aarch64-manylinux_2_35 --python-version 3.11 \
    --only-binary :all: -r pyproject.toml hypothesis pybind11 pytest shapely
fi
printf '#!/bin/sh\nexec qemu-aarch64 -cpu cortex-a76 -L /usr/aarch64-linux-gnu "%s" "$@"\n' "$work/env/bin/python3.11" >"$work/python"
chmod +x "$work/python"

cmake -S . -B "$work/build" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DPython_EXECUTABLE="$work/python" \
  -DPython_INCLUDE_DIR="$work/env/include/python3.11" -Dpybind11_DIR="$work/packages/pybind11/share/cmake/pybind11"
cmake --build "$work/build"
rm -rf "$work/packages/skysift"
tar -c -C python --exclude '*.so' skysift | tar -x -C "$work/packages"
cmake --install "$work/build" --prefix "$work/packages/skysift"

[ $# -gt 0 ] || set -- tests/ops/test_geometry.py
"$work/python" -m pytest -p no:cacheprovider "$@"
