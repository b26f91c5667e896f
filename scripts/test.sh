#!/usr/bin/env bash
# Sets up what is missing, then runs the tests, those in the browser included. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/setup.sh dev
# One worker more than there are cores, since a test in the browser spends a third of its time waiting.
workers=$(($(getconf _NPROCESSORS_ONLN) + 1))
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}
exec .venv/bin/python -m pytest --numprocesses "$workers" --maxprocesses 5 --dist worksteal "$@"
