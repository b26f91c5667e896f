"""Keeping the browser's address and the workspace in step."""

import json
import os
from collections.abc import Mapping

import streamlit as st

from seqviz.errors import SeqvizError
from seqviz.inputs import links
from seqviz.inputs.files import File
from seqviz.inputs.gallery import FIRST_SAMPLE, sample_named
from seqviz.inputs.opening import open_file
from seqviz.resources import FILES_VARIABLE
from seqviz.ui.state.workspace import Workspace

_OWN = {"v", "config", "sample", *vars(links.View())}


def open_first_batch(space: Workspace) -> None:
    """What the address holds; else the files from the command line; else a sample."""
    parameters = st.query_params.to_dict()
    with space.trying():
        if "config" in parameters or "sample" in parameters:
            _open_link(space, parameters)
        elif "unlinked" in parameters:
            raise SeqvizError("The batch in that view did not fit in its address. Open its file on Home.")
        else:
            space.open_files([File.at_path(path) for path in json.loads(os.environ.get(FILES_VARIABLE, "[]"))])
    if not space.batches:
        problems = space.problems
        space.open_sample(FIRST_SAMPLE)
        space.problems = problems


def _open_link(space: Workspace, parameters: Mapping[str, str]) -> None:
    view = links.read_view(parameters)
    file = (
        links.decode_config(parameters["config"]) if "config" in parameters else sample_named(parameters["sample"]).file
    )
    space.open(open_file(file, space.context))
    space.view = view.fitted(space.batch)
    space.choices = {name: value for name, value in parameters.items() if name not in _OWN}
    if space.view != view:
        raise SeqvizError("Part of the link's view lies outside its batch, and was left out.")


def encoded_batch(space: Workspace) -> str | SeqvizError:
    def encode() -> str | SeqvizError:
        try:
            return links.encode_batch(space.batch)
        except SeqvizError as error:
            return SeqvizError(error.problems)

    return space.memo("link", encode)


def write_address(space: Workspace) -> None:
    config = encoded_batch(space)
    parameters = {"unlinked": "1"}
    if isinstance(config, str):
        parameters = {"v": links.VERSION, **links.view_parameters(space.view), **space.choices, "config": config}
    if parameters != st.query_params.to_dict():
        st.query_params.from_dict(parameters)
