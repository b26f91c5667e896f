"""Keeping the browser's address and the workspace in step."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import streamlit as st

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.formats import links
from seqviz.formats.opening import open_file
from seqviz.ui.gallery import first_sample, sample_named
from seqviz.ui.state.served import SERVED
from seqviz.ui.state.uploads import take_files
from seqviz.ui.state.workspace import Workspace

UNLINKED = "unlinked"  # as a parameter or a page's choice: it stands for something that no address can hold
_BATCH = ("config", "file", "name")
_OWN = {"v", "sample", UNLINKED, *_BATCH, *vars(links.View())}
_LONGEST_NAME = 200


def follow_address(space: Workspace, page: str, parameters: Mapping[str, str], *, undoing: bool = False) -> None:
    """Open what an address names.

    Args:
        space: The tab's work.
        page: The title of the page that the address leads to.
        parameters: The address's query string.
        undoing: True for Back and Forward, which alone ever change a batch.
    """
    with space.trying():
        step = space.history.steps.get(_batch_key(parameters))
        if step and (undoing or any(entry.batch is step.batch for entry in space.entries)):
            fixing = space.fixing if step.entry.id == space.current and not undoing else ""
            space.return_to(step)
            space.fixing = fixing
            _restore_view(space, page, parameters, is_own=True)
        elif "config" in parameters or "sample" in parameters:
            links.read_view(parameters)
            _open_link(space, parameters)
            _restore_view(space, page, parameters, is_own=False)
        elif UNLINKED in parameters:
            raise SeqvizError(
                "That form of the batch is no longer kept."
                if undoing
                else "The batch in that view did not fit in its address. Open its file on Home."
            )
    if not space.entries:
        _open_first_batch(space, with_files=not parameters.keys() & {"config", "sample"})


def _open_first_batch(space: Workspace, *, with_files: bool) -> None:
    """The files that the server was started with; else a sample."""
    with space.trying():
        if with_files and SERVED.files:
            take_files(space, SERVED.read_files())
    if not space.entries:
        fixing = space.fixing
        space.open_sample(first_sample())
        space.fixing = fixing


def _batch_key(parameters: Mapping[str, str]) -> Hashable:
    return parameters.get(UNLINKED) or tuple(parameters.get(name) for name in _BATCH)


def _open_link(space: Workspace, parameters: Mapping[str, str]) -> None:
    if "config" in parameters:
        space.open(_decoded(space, parameters["config"], parameters.get("file"), parameters.get("name")))
    else:
        space.open_sample(sample_named(parameters["sample"]).key)


def _decoded(space: Workspace, config: str, file_name: str | None, name: str | None) -> Batch:
    file = links.decode_config(config)
    batch = open_file(replace(file, name=file_name[:_LONGEST_NAME]) if file_name else file, space.context)
    return replace(batch, name=name[:_LONGEST_NAME]) if name else batch


def _restore_view(space: Workspace, page: str, parameters: Mapping[str, str], *, is_own: bool) -> None:
    """`is_own` if this tab wrote the address, so that the names in it are those of its batches."""
    entry, view = space.entry, links.read_view(parameters)
    entry.view = view.fitted(entry.batch)
    linked = {name: value for name, value in parameters.items() if name not in _OWN}
    if is_own:
        # The address speaks only for its own page, so a reload or Back leaves the other pages' settings alone.
        used_here = entry.choices_used.get(page, set())
        entry.choices = {name: value for name, value in entry.choices.items() if name not in used_here} | linked
    else:
        entry.choices = linked
    space.jumps, space.followed = space.jumps + 1, True
    if "b_config" in parameters:
        _restore_other(space, parameters["b_config"], parameters.get("b", "").removeprefix("Batch: "))
    elif "b" in parameters:
        ids = {f"Batch: {each.batch.name}": each.id for each in space.entries if is_own}
        entry.partners["b"] = ids.get(parameters["b"], 0)
    if entry.view != view:
        raise SeqvizError("Part of the link's view lies outside its batch, and was left out.")


def _restore_other(space: Workspace, config: str, name: str) -> None:
    """The second side of a comparison. It is known by what it holds, since any batch may have its name."""
    others = (each for each in space.entries if each is not space.entry and each.batch.name == name)
    other = next((each for each in others if encoded_batch(space, each.batch) == config), None)
    space.entry.partners["b"] = (other or space.keep(_decoded(space, config, None, name), object())).id


def encoded_batch(space: Workspace, batch: Batch) -> str | SeqvizError:
    def encode() -> str | SeqvizError:
        try:
            return links.encode_batch(batch)
        except SeqvizError as error:
            return SeqvizError(error.problems)

    return space.memo(("link", batch), encode)


def write_address(space: Workspace) -> None:
    """Put the open batch, the view and the settings of the page in view in the browser's address."""
    batch = space.batch
    config = encoded_batch(space, batch)
    parameters = {"v": links.VERSION, **links.view_parameters(space.view), **space.choices.for_link()}
    if isinstance(config, str):
        parameters |= {**_names(batch), "config": config}
    else:
        parameters[UNLINKED] = space.history.label(batch)
        parameters.pop("b_config", None)
    space.history.record(_batch_key(parameters), space.entry, space.entries)
    if parameters != st.query_params.to_dict():
        st.query_params.from_dict(parameters)


def _names(batch: Batch) -> dict[str, str]:
    """The file's name, and the batch's where the config would give it another."""
    assert batch.config
    names = {"file": source.name} if (source := batch.config.source) else {}
    if batch.name != (batch.config.spec.name or names.get("file")):
        names["name"] = batch.name
    return {key: name[:_LONGEST_NAME].encode(errors="replace").decode() for key, name in names.items()}
