#!/usr/bin/env bash
# Sets up what is missing, then starts the app. Arguments go to `seqviz app`.
set -euo pipefail
root=$(dirname "$0")/..
bash "$root/scripts/setup.sh" models
exec "$root/.venv/bin/python" -m seqviz app "$@"
