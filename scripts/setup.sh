#!/usr/bin/env bash
# Makes .venv and installs seqviz into it. The argument names an extra; `dev` brings the test tools and a browser.
set -euo pipefail
cd "$(dirname "$0")/.."

extras=${1:+[$1]}
stamp=".venv/installed$extras"
wanted=$(cat pyproject.toml requirements.txt | cksum)
if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
  python=${PYTHON:-python3}
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "seqviz needs Python 3.11 or newer. Name one with PYTHON=/path/to/python." >&2
    exit 1
  fi
  echo "Installing seqviz and its libraries into .venv. The first time takes a few minutes." >&2
  [ -x .venv/bin/pip ] || "$python" -m venv .venv
  # The tested release comes first, unless the user has put another torch there.
  .venv/bin/python -m pip show --quiet torch 2>/dev/null || .venv/bin/python -m pip install --quiet torch==2.13.0
  .venv/bin/python -m pip install --quiet --editable ".$extras"
  echo "$wanted" >"$stamp"
fi

[ "$extras" = "[dev]" ] || exit 0
for browser in "${SEQVIZ_CHROMIUM:-chromium}" chromium-headless-shell chromium-browser google-chrome; do
  command -v "$browser" >/dev/null && exit 0
done
if [ "$(id -u)" = 0 ] && grep -qsx 'ID=debian' /etc/os-release; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium-headless-shell fonts-dejavu-core >/dev/null
else
  .venv/bin/python -m playwright install chromium
fi
