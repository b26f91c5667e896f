"""How the servers of `seqviz.show` and `seqviz app` start and end, and what they leave behind."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest

import seqviz
from seqviz.ui import showing
from tests.support import ROOT
from tests.ui.browser.driver import server

CONFIG = {"name": "Private", "samples": [{"text": 3}]}
posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def status_of(url):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=60)
    try:
        connection.request("GET", f"/?{parts.query}")
        return connection.getresponse().status
    finally:
        connection.close()


def test_an_app_that_nobody_opens_ends(monkeypatch):
    monkeypatch.setattr(showing, "_IDLE_MINUTES", 0.02)
    shown = seqviz.show(CONFIG)
    try:
        assert shown._process.wait(60) == 0
    finally:
        shown.stop()


def test_a_port_in_use_gets_a_message_and_leaves_no_server():
    before = set(psutil.Process().children())
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(seqviz.SeqvizError, match="is in use"):
        seqviz.show(CONFIG, port=taken.getsockname()[1])
    assert set(psutil.Process().children()) <= before


@posix_only
def test_show_has_no_copy_on_disk_and_no_token_in_the_process_list(tmp_path):
    """With nothing on disk while both run, no signal or crash of either can leave anything there."""
    program = f"import seqviz, sys; seqviz.show({CONFIG}); sys.stdin.read()"
    variables = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, env=variables, **pipes) as script:
        url = script.stdout.readline().decode().split()[3]
        [app] = psutil.Process(script.pid).children()
        try:
            token = url.partition("?token=")[2]
            assert len(token) >= 22 and token not in repr((app.cmdline(), app.environ()))
            assert list(tmp_path.iterdir()) == []

            script.kill()
            script.wait()
            assert (status_of(url), status_of(url.partition("?")[0])) == (303, 403)
            app.send_signal(signal.SIGHUP)
            assert list(tmp_path.iterdir()) == []
        finally:
            with suppress(psutil.NoSuchProcess):
                app.kill()


@posix_only
def test_the_command_is_the_server_and_needs_no_token_without_files():
    with server(lambda port: [sys.executable, "-m", "seqviz", "app", f"--port={port}"]) as (url, process):
        assert "token" not in url and status_of(url) == 200
        assert psutil.Process(process.pid).children() == []
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    with pytest.raises(ConnectionRefusedError):
        status_of(url)
