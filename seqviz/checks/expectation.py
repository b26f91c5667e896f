"""Gathering a batch's expectation. `expecting.py` resolves its labels and positions, and `intended.py` its masks."""

from seqviz.checks.case import AbsentError, Case, LackingError
from seqviz.checks.expecting import expected_ignore_index, expected_label_shift, expected_objective, expected_positions
from seqviz.checks.intended import expected_masks, expected_samples
from seqviz.core.expectation import Expectation, Expected
from seqviz.core.layout.naming import pluralize


def expectation_of(case: Case) -> Expectation:
    """Resolve every field. One that cannot be resolved, as for a config too long to expand, is left out."""
    if case.traits.streams:
        return Expectation(
            samples=Expected(pluralize(case.batch.layout.sample_count, "sample"), "the recorded inputs"),
            masks=Expected("no stream reads another sample, masked padding or its own answer", "the recording"),
        )
    resolvers = {
        "objective": expected_objective,
        "label_shift": expected_label_shift,
        "ignore_index": expected_ignore_index,
        "samples": expected_samples,
        "masks": expected_masks,
        "positions": expected_positions,
    }
    fields = {}
    for name, resolve in resolvers.items():
        try:
            fields[name] = resolve(case)
        except (LackingError, AbsentError):
            continue
    return Expectation(**fields)  # type: ignore[arg-type]
