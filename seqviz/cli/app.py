"""`seqviz app`: start the app."""

from pathlib import Path
from typing import Annotated

import typer

from seqviz.core.errors import SeqvizError
from seqviz.formats.files import File


def run(
    files: Annotated[list[Path] | None, typer.Argument(help="Files, or the folders of runs, to open.")] = None,
    folder: Annotated[Path | None, typer.Option(help="A folder whose files the app may open in place.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="By default, the first free one from 8501.")
    ] = None,
) -> None:
    """Start the app on this machine's loopback address. With files or a folder, its address holds a token."""
    # Imported late, because they load Streamlit, which the other commands do without.
    from seqviz.ui.serving import serve
    from seqviz.ui.state.uploads import problems_with

    if files and all(path.is_dir() for path in files):
        from seqviz.scanning.storage import files_in

        files = [file.path for run_folder in files for file in files_in(run_folder) if file.path]
    elif files:
        problems = problems_with([File.at_path(path) for path in files])
        if problems:
            raise SeqvizError(problems)
    if folder and not folder.is_dir():
        raise SeqvizError(f"{folder}: this is not a folder. Check the path.")
    # The server runs in this process, so whatever ends the command ends the server.
    serve([path.absolute() for path in files or ()], folder.absolute() if folder else None, port, _print_address)


def _print_address(address: str) -> None:
    print(f"seqviz is at {address} (Ctrl-C stops it)", flush=True)
