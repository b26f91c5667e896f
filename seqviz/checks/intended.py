"""The samples and the masks that a batch should have."""

from seqviz.checks.case import Case
from seqviz.core.expectation import Expected
from seqviz.core.layout.naming import pluralize


def expected_samples(case: Case) -> Expected[str] | None:
    """Say how many samples the batch has, and what marks them."""
    source = "the config" if case.is_specified else next(iter(case.boundaries_by_role), "the rows")
    return Expected(pluralize(case.batch.layout.sample_count, "sample"), source)


def expected_masks(case: Case) -> Expected[str] | None:
    """Say which mask the layers should have."""
    if case.is_specified or case.traits.splits:
        return Expected("each split's mode, within its sample", "the config" if case.is_specified else "the splits")
    direction = "bidirectional" if case.model_config.is_causal is False else "causal"
    return Expected(f"{direction} within each sample", "the objective")
