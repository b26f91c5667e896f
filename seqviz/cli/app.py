"""`seqviz app`."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.resources import APP_FOLDER, FILES_VARIABLE, FOLDER_VARIABLE


def run(
    files: Annotated[list[Path] | None, typer.Argument(help="Files, or the folders of runs, to open.")] = None,
    folder: Annotated[Path | None, typer.Option(help="A folder whose files the app may open in place.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="By default, the first free one from 8501.")
    ] = None,
) -> None:
    """Start the app on this machine's loopback address."""
    if files and all(path.is_dir() for path in files):
        from seqviz.scanning.storage import files_in

        files = [file.path for run_folder in files for file in files_in(run_folder) if file.path]
    elif problems := files and _problems(files):
        raise SeqvizError(problems)
    if folder and not folder.is_dir():
        raise SeqvizError(f"{folder}: this is not a folder. Check the path.")
    os.environ[FILES_VARIABLE] = json.dumps([str(path.absolute()) for path in files or ()])
    if folder:
        os.environ[FOLDER_VARIABLE] = str(folder.absolute())
    # Streamlit reads .streamlit/config.toml beside the script, whatever the working folder.
    command = [sys.executable, "-m", "streamlit", "run", str(APP_FOLDER / "app.py")]
    os.execv(sys.executable, command + ([f"--server.port={port}"] if port else []))


def _problems(paths: list[Path]) -> tuple[str, ...]:
    # Imported late, because it loads Streamlit, which the other commands do without.
    from seqviz.ui.state.uploads import problems_with

    return problems_with([File.at_path(path) for path in paths])
