"""The server behind `seqviz.show`. Nobody waits for it, so it ends by itself and removes its files."""

import os
import shutil
import signal
import sys
import threading
import time

from streamlit import runtime
from streamlit.web import cli

from seqviz.resources import APP_FOLDER


def _stop_when_idle(seconds: float) -> None:
    last_seen = time.monotonic()
    while time.monotonic() - last_seen < seconds:
        time.sleep(1)
        if not runtime.exists() or runtime.get_instance().state == runtime.RuntimeState.ONE_OR_MORE_SESSIONS_CONNECTED:
            last_seen = time.monotonic()
    os.kill(os.getpid(), signal.SIGTERM)


def main(host: str, port: str, idle_seconds: str, folder: str) -> None:
    threading.Thread(target=_stop_when_idle, args=(float(idle_seconds),), daemon=True).start()
    options = [f"--server.address={host}", f"--server.port={port}"]
    cli.main(["run", str(APP_FOLDER / "app.py"), *options], prog_name="streamlit", standalone_mode=False)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
