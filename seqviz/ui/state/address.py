"""Keeping the browser's address and the workspace in step."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import streamlit as st

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.formats import links
from seqviz.formats.opening import open_file
from seqviz.ui.gallery import first_sample, sample_named
from seqviz.ui.state.history import HistoryEntry
from seqviz.ui.state.served import SERVED
from seqviz.ui.state.tokenizer_files import TokenizerFiles
from seqviz.ui.state.uploads import take_files
from seqviz.ui.state.workspace import Workspace

UNLINKED = "unlinked"
"""As a parameter, it stands for a batch that no address can hold. As a page's choice, it stands for an upload."""
UNSHARED = "unshared"
"""The parameter that stands for the other sources of a linked config, such as overrides, which stay in their tab."""
BATCH_PARAMETERS = ("config", "file", "name", UNLINKED, UNSHARED)
PARTNER_PREFIX = "Batch: "
"""In the parameter `b`, this stands before the name of another open batch."""

_NOT_CHOICES = {"v", "sample", *BATCH_PARAMETERS, *vars(links.View())}
_LONGEST_NAME = 200


def follow_address(space: Workspace, page: str, parameters: Mapping[str, str], *, undoing: bool = False) -> None:
    """Open what an address names.

    Args:
        space: The tab's work.
        page: The title of the page that the address leads to.
        parameters: The address's query string.
        undoing: True for Back and Forward, which alone may return a batch to earlier sources.
    """
    with space.trying():
        step = space.history.steps.get(_batch_key(parameters))
        if step and (undoing or _is_up_to_date(space, step)):
            # A reload leaves an upload that is being fixed in the editor.
            fixing = space.fixing if step.entry.id == space.current and not undoing else ""
            space.return_to(step)
            space.fixing = fixing
            _restore_view(space, page, parameters, is_own=True)
        elif "config" in parameters or "sample" in parameters:
            links.read_view(parameters)  # A link of a later version is refused before anything is opened.
            _open_link(space, parameters)
            _restore_view(space, page, parameters, is_own=False)
        elif UNLINKED in parameters and undoing:
            raise SeqvizError("That form of the batch is no longer kept.")
        elif UNLINKED in parameters:
            raise SeqvizError("The batch in that view did not fit in its address. Open its file on Home.")
    if not space.entries:
        _open_first_batch(space, with_served_files=not parameters.keys() & {"config", "sample"})


def _batch_key(parameters: Mapping[str, str]) -> Hashable:
    return tuple(parameters.get(name) for name in BATCH_PARAMETERS)


def _partner_key(parameters: Mapping[str, str]) -> Hashable:
    return parameters.get("b"), parameters.get("b_config")


def _is_up_to_date(space: Workspace, step: HistoryEntry) -> bool:
    entry = space.entries.by_id.get(step.entry.id)
    return entry is not None and entry.sources == step.sources


def _open_first_batch(space: Workspace, *, with_served_files: bool) -> None:
    """Open the files that the server was started with or, if they hold no batch, a sample."""
    with space.trying():
        if with_served_files and SERVED.files:
            take_files(space, SERVED.read_files())
    if not space.entries:
        fixing = space.fixing
        space.open_sample(first_sample())
        space.fixing = fixing


def _open_link(space: Workspace, parameters: Mapping[str, str]) -> None:
    if "config" in parameters:
        space.open(_decode_batch(space, parameters["config"], parameters.get("file"), parameters.get("name")))
    else:
        space.open_sample(sample_named(parameters["sample"]).key)
    if UNSHARED in parameters:
        space.say("This link holds the config, but not the model's config, tokenizer or overrides that it had.")


def _decode_batch(space: Workspace, config: str, file_name: str | None, name: str | None) -> Batch:
    file = links.decode_config(config)
    if file_name:
        file = replace(file, name=file_name[:_LONGEST_NAME])
    batch = open_file(file, space.context)
    return replace(batch, name=name[:_LONGEST_NAME]) if name else batch


def _restore_view(space: Workspace, page: str, parameters: Mapping[str, str], *, is_own: bool) -> None:
    """Take the page's view and settings from an address. `is_own` says whether this tab wrote it."""
    entry, view = space.entry, links.read_view(parameters)
    entry.views.set(page, view)
    linked = {name: value for name, value in parameters.items() if name not in _NOT_CHOICES}
    if is_own:
        # The address speaks only for its own page, so a reload or Back leaves the other pages' settings alone.
        used_here = entry.choices_used.get(page, set())
        entry.choices = {name: value for name, value in entry.choices.items() if name not in used_here} | linked
    else:
        entry.choices = linked
    space.jumps += 1
    space.followed = True
    if "b" in parameters:
        _restore_partner(space, parameters)
    # With `a`, the view is of a variant, which may be longer than the batch.
    if "a" not in parameters and view.fitted(entry.batch) != view:
        raise SeqvizError("Part of the link's view lies outside its batch, and was left out.")


def _restore_partner(space: Workspace, parameters: Mapping[str, str]) -> None:
    """Find side B of a comparison. If this tab still has that batch, it is shown as it is now, with any later edits."""
    step = space.history.steps.get(_partner_key(parameters))
    if step and step.entry.id in space.entries.by_id and step.entry.id != space.current:
        partner_id = step.entry.id
    elif "b_config" in parameters:
        other = _decode_batch(space, parameters["b_config"], None, parameters["b"].removeprefix(PARTNER_PREFIX))
        partner_id = space.keep(other, (space.current, _partner_key(parameters)), TokenizerFiles()).id
    else:
        partner_id = 0
    space.entry.partners["b"] = partner_id


def encoded_batch(space: Workspace, batch: Batch) -> str | SeqvizError:
    """Return the batch's config as a link holds it, or the error that says why no link can."""

    def encode() -> str | SeqvizError:
        try:
            return links.encode_batch(batch)
        except SeqvizError as error:
            # A new error has no traceback, which would keep this run's frames alive.
            return SeqvizError(error.problems)

    return space.memo(("link", batch), encode)


def write_address(space: Workspace) -> None:
    """Put the open batch, the view and the settings of the page in view in the browser's address."""
    batch, history = space.batch, space.history
    config, step = encoded_batch(space, batch), history.step_of(space.entry)
    parameters = {"v": links.VERSION, **links.view_parameters(space.view), **space.choices.for_link()}
    if isinstance(config, str):
        parameters |= {**_name_parameters(batch), "config": config}
        sources = space.sources
        if batch.overrides or sources.key_roles or sources.measurement or sources.tokenizer_files:
            parameters[UNSHARED] = step.label
    else:
        parameters[UNLINKED] = step.label
        parameters.pop("b_config", None)

    partner = space.partner("b")
    if partner and "b" in parameters:
        history.record(_partner_key(parameters), history.step_of(partner), space.entries)
    history.record(_batch_key(parameters), step, space.entries)
    space.addressed_revision = space.revision
    if parameters != st.query_params.to_dict():
        st.query_params.from_dict(parameters)


def _name_parameters(batch: Batch) -> dict[str, str]:
    """Return the file's name, and the batch's if the config would give it another."""
    assert batch.config
    names = {}
    if batch.config.source:
        names["file"] = batch.config.source.name
    if batch.name != (batch.config.spec.name or names.get("file")):
        names["name"] = batch.name
    return {key: name[:_LONGEST_NAME].encode(errors="replace").decode() for key, name in names.items()}
