"""Running the app's server in this process. Run as a module, it is the server that `seqviz.show` starts."""

import os
import pickle
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware
from streamlit import runtime

from seqviz.formats.files import File
from seqviz.ui.access import TOKEN_PARAMETER, RequireToken, new_token
from seqviz.ui.resources import APP_FOLDER
from seqviz.ui.state.served import SERVED

_HOST = "127.0.0.1"


def serve(files: Sequence[Path | File], folder: Path | None, port: int | None, announce: Callable[[str], None]) -> None:
    """Serve the app on the loopback address until the process is interrupted. With files or a folder, it needs a token.

    Args:
        files: What a new tab opens.
        folder: A folder whose files Home offers.
        port: None takes the first free one from 8501, and 0 lets the system choose.
        announce: Called with the app's address, token included, once this server holds the port.
    """
    SERVED.files, SERVED.folder = tuple(files), folder
    middleware, query = [], ""
    if files or folder:
        token = new_token()
        middleware, query = [Middleware(RequireToken, token=token)], f"/?{TOKEN_PARAMETER}={token}"

    @asynccontextmanager
    async def lifespan(app: st.App) -> AsyncIterator[None]:
        announce(f"http://{_HOST}:{st.get_option('server.port')}{query}")
        yield

    # Streamlit's own greeting would print an address without the token.
    options: dict[str, object] = {"server.address": _HOST, "logger.hideWelcomeMessage": True}
    if port is not None:
        options["server.port"] = port
    script = APP_FOLDER / "app.py"
    # Streamlit looks for .streamlit/config.toml beside the program that sys.argv names.
    sys.argv = [str(script)]
    with suppress(KeyboardInterrupt):
        st.App(script, middleware=middleware, lifespan=lifespan).run(config=options)


def _serve_for_show() -> None:
    """Read the files from standard input, and answer with the address on standard output. showing.py is the other end.

    So neither the files nor the token are ever on disk, in the process list or in the environment.
    """
    files, port, idle_seconds = pickle.load(sys.stdin.buffer)
    # The caller reads one line and may then end. Whatever else is printed goes to the log.
    answer = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def announce(address: str) -> None:
        with answer:
            print(address, file=answer)
        threading.Thread(target=_exit_when_idle, args=(idle_seconds,), daemon=True).start()

    serve(files, None, port, announce)


def _exit_when_idle(seconds: float) -> None:
    """Nobody waits for the server of `show`, so it ends by itself. It has nothing to save or remove."""
    last_seen = time.monotonic()
    while time.monotonic() - last_seen < seconds:
        time.sleep(1)
        if runtime.get_instance().state == runtime.RuntimeState.ONE_OR_MORE_SESSIONS_CONNECTED:
            last_seen = time.monotonic()
    os._exit(0)


if __name__ == "__main__":
    _serve_for_show()
