"""Attention masks.

Every layer's mask equals the intended one. The other rules here name the known reasons why it may not.
"""

from collections.abc import Callable, Iterator

import numpy as np

from seqviz.checks.case import Case, UndecidedError
from seqviz.checks.expecting import predicts_next_token
from seqviz.checks.foreseen import bidirectional_tokens, sees_later_keys
from seqviz.checks.intended import image_tokens
from seqviz.checks.mask_differences import MaskDifference, mask_differences
from seqviz.checks.rule import Hit, Spot, explanation, invariant, rule, violation
from seqviz.checks.streams import intended_padding, token_starts
from seqviz.core.batch.leaks import LEAK_RULE, Explanation, RowLeak, leak_findings, leaking_layers
from seqviz.core.layout import Finding, Severity
from seqviz.core.layout.naming import pluralize
from seqviz.core.run_lengths import Bools
from seqviz.formats.dumps.architectures import known_architecture
from seqviz.formats.dumps.given_masks import GivenMask
from seqviz.formats.dumps.id_files import LEFT_OUT_KEY

MASK_DIFFERS = "mask-differs"
_IF_MEANT = (
    "If the pattern is meant, state it in the context: `sliding_window`, `is_causal` or `intended_mask: custom`."
)


@invariant(
    MASK_DIFFERS,
    topic="mask",
    trusts=("mask", "samples"),
    unless=("side-tensor-misaligned", "boundaries-disagree", "cu-seqlens-disagree"),
)
def mask_differs(case: Case) -> Iterator[Hit]:
    """Every head of every layer allows exactly the intended pairs.

    A pair too many lets a token use what it will not have at inference. A pair too few hides what it should learn
    from, such as a caption, or the rest of its image.

    Needs: `num_attention_heads`, for a mask_mod that reads the head
    """
    case.only_with("attention", any(layer.kind == "attention" for layer in case.batch.distinct_layers))
    if all(layer.basis == "specified" for layer in case.batch.distinct_layers):
        return
    differences = mask_differences(case)
    for difference, tokens in _on_first_layer(differences, lambda difference: difference.too_many):
        yield Hit(tokens, _describe(case, difference, too_many=True), f"Block those pairs. {_IF_MEANT}")
    for difference, tokens in _on_first_layer(differences, lambda difference: difference.too_few):
        fix = f"Allow those pairs. {_IF_MEANT}"
        if difference.plan.images is not None and (difference.plan.images & tokens).any():
            fix = "Mark each image in `token_type_ids`, and see that they reach the code that builds the mask."
        elif difference.plan.prefixes is not None and (difference.plan.prefixes & tokens).any():
            fix = "Let the prefix see all of itself: `token_type_ids` must reach the code that builds the mask."
        yield Hit(tokens, _describe(case, difference, too_many=False), fix)
    _require_everything_read(case)


def _on_first_layer(
    differences: list[MaskDifference], flags_of: Callable[[MaskDifference], Bools]
) -> Iterator[tuple[MaskDifference, Bools]]:
    """Give each flagged token once, with the first layer that flags it."""
    reported = np.zeros((), dtype=bool)
    for difference in differences:
        tokens = flags_of(difference) & ~reported
        if tokens.any():
            yield difference, tokens
            reported = reported | tokens


def _where(case: Case, difference: MaskDifference) -> str:
    """Name the mask: "The mask", or "On layer 1, in some heads, the mask"."""
    places = []
    if len(case.batch.distinct_layers) > 1:
        places.append(f"on layer {difference.number}")
    if difference.every_head is not difference.any_head:
        places.append("in one head or more")
    return ", ".join([*places, "the mask"]).capitalize()


def _describe(case: Case, difference: MaskDifference, too_many: bool) -> Callable[[Spot], str]:
    def message(at: Spot) -> str:
        start, stop = case.view.row_edges[at.row : at.row + 2].tolist()
        keys = difference.wrong_keys(at.index, (start, stop), too_many)
        which = "a token of another row"
        if len(keys):
            which = f"token {keys[0]:,}" + (f" and {pluralize(len(keys) - 1, 'other')}" if len(keys) > 1 else "")
        what = f"lets {at} read {which}" if too_many else f"keeps {at} from reading {which}"
        return f"{_where(case, difference)} {what}. The intended mask is {difference.plan}."

    return message


def _require_everything_read(case: Case) -> None:
    """A mask that was read only in part, or that cannot be told from its padding, leaves the verdict open."""
    view = case.view
    if case.roles:
        inputs = case.inputs
        read_keys = {field.key for field in inputs.roles.values()}
        for key, field in inputs.dump.fields.items():
            if not isinstance(field.raw, GivenMask) or case.model_config.keys.get(key) == "unused":
                continue
            if key not in read_keys:
                raise UndecidedError(f"keys.{key} (`attention_mask` or `unused`), since that mask was not read")
            if field.raw.has_unread_heads:
                raise UndecidedError("num_attention_heads")
        if left_out := inputs.number(LEFT_OUT_KEY):
            raise UndecidedError(f"`seqviz scan`, which also reads the file's other {left_out:,} tokens")
    if case.model_config.is_causal is False and case.model_config.pad_token_id is None and not case.masked.any():
        # An encoder reads whatever ends a row, so it matters whether a run of one id there is padding.
        repeats = view.trailing_padding[1:] & view.trailing_padding[:-1] & view.continues[1:]
        if not (case.key_mask or case.full_masks) and repeats.any():
            raise UndecidedError("pad_token_id")


@rule("window-not-stated", "note", topic="mask", trusts=("mask",))
def window_not_stated(case: Case) -> Iterator[Hit]:
    """A given mask is a sliding window that the context does not state. It is taken as meant.

    If the context names an architecture and no window, this is a warning: the model will have no window at inference.
    """
    case.only_with("a 4D attention_mask", case.full_masks and not case.model_config.sliding_window)
    given = [difference for difference in mask_differences(case) if difference.layer.basis == "given"]
    windows = {difference.plan.window for difference in given if not difference.wrong_queries}
    for window in sorted(filter(None, windows)):
        yield Hit(
            None,
            f"The mask is a sliding window of {window:,} tokens, which the model config does not have.",
            f"If that is meant, put `sliding_window: {window}` in the context.",
            "warning" if known_architecture(case.model_config.model_type) else "note",
        )


@explanation("attention-reads-padding", of=MASK_DIFFERS, topic="mask", trusts=("mask",))
def attention_reads_padding(case: Case) -> Iterator[Hit]:
    """Real tokens read padding, so a sample's result depends on how much of it the batch happens to have.

    Needs: A mask, or `pad_token_id`
    """
    for difference, tokens in _on_first_layer(mask_differences(case), lambda difference: difference.reads_padding):
        yield _reads_padding(case, difference, tokens)


def _reads_padding(case: Case, difference: MaskDifference, tokens: Bools) -> Hit:
    if not case.key_mask and not case.full_masks and difference.layer.basis == "assumed":
        cause, fix = "The batch has no attention_mask, so the model", "Pass an attention_mask that is 0 at the padding."
    elif difference.layer.basis == "measured":
        cause = f"{_where(case, difference)} that the model applies"
        fix = "Mark the padding in an attention_mask, and see that it reaches this layer's attention."
    else:
        cause, fix = _where(case, difference), "Hide every padding token from every real one."
    harm = "A sample's result then changes with the length that it is padded to."
    return Hit(tokens, lambda at: f"{cause} lets {at} read padding. {harm}", fix)


@rule(LEAK_RULE, topic="mask", explains=MASK_DIFFERS, trusts=("mask",), unless=("mrope-missing-text-row",))
def cross_document_leak(case: Case) -> Iterator[Finding]:
    """One sample can read another: through the mask, a recurrent state or a convolution.

    Needs: `model_type`. Without a mask, also `attn_implementation` and `use_cache`
    """
    batch = case.batch
    layers = leaking_layers(batch.distinct_layers, batch.layout)
    if not layers:
        needs = dict.fromkeys(need for layer in batch.distinct_layers for need in layer.needs)
        if needs and (len(case.view.later_starts) or (case.full_masks and len(token_starts(case)))):
            raise UndecidedError(*needs)
        return

    def explain(leak: RowLeak) -> Explanation:
        layer = leak.leaking.layer
        where = f" on layer {leak.leaking.number}" if len(batch.distinct_layers) > 1 else ""
        more = f" (and {leak.query_count - 1:,} more)" if leak.query_count > 1 else ""
        cause = f"{layer.leak_cause}{where}, so token {leak.first_token:,}{more} can read another sample"
        return Explanation(cause, layer.leak_fix)

    surely_real = None
    if case.model_config.pad_token_id is None and not case.is_specified and case.view.length == layers[0].pairs.length:
        # What looks like a sample of one repeated id may be padding, and padding may read anything.
        view = case.view
        surely_real = (np.bincount(view.document, ~view.trailing_padding) > 0)[view.document]
    findings = leak_findings(layers, batch.layout, explain, surely_real)
    if not findings:
        raise UndecidedError("pad_token_id")
    yield from findings
    if all(finding.severity == "note" for finding in findings):
        # The state crosses samples unless the right kernels are installed, which no tensor shows.
        raise UndecidedError("the model itself, to measure whether its fused kernels reset their state")


@rule("float-mask-not-additive", topic="mask", spoils=("mask",))
def float_mask_not_additive(case: Case) -> Iterator[Hit]:
    """A 4D float mask holds ones and zeros. It is added to the scores, so it hides nothing."""
    case.only_with("a 4D attention_mask", case.full_masks)
    yield Hit(
        case.view.in_rows(np.any([mask.not_additive for mask in case.full_masks], axis=0)),
        "The mask is ones and zeros stored as floats. A float mask is added to the scores, so this one hides "
        "nothing: every token sees the future, the padding and the other samples.",
        "Use 0.0 to keep a pair and the dtype's lowest value to block it. Under sdpa, a cast to bool will do too.",
    )


@rule("mask-inverted", topic="mask", spoils=("mask", "padding", "labels", "samples"))
def mask_inverted(case: Case) -> Iterator[Hit]:
    """The mask blocks what it should keep, and keeps what it should block."""
    case.only_with("attention_mask", case.full_masks or case.key_mask)
    view = case.view
    fix = "Negate it. True blocks in Megatron and keeps in transformers. 0.0 keeps only in a 4D float mask."
    if case.full_masks:
        message = "The mask is inverted: tokens see the future but not themselves or their past, so they copy labels."
        yield Hit(view.in_rows(np.any([mask.inverted for mask in case.full_masks], axis=0)), message, fix)
    if case.key_mask:
        message = "The mask is inverted: it hides the text and keeps only padding, so no token reads its context."
        yield Hit(view.in_rows(case.key_mask.inverted) & ~view.padding, message, fix)


@rule("fully-masked-rows", "warning", topic="mask", explains=MASK_DIFFERS, trusts=("mask",))
def fully_masked_rows(case: Case) -> Iterator[Hit]:
    """A query may attend to no key at all. Some kernels turn that into NaN.

    transformers itself handles the left padding of a 2D mask, so there only a row of zeros counts. A real token that
    reads nothing is an error.
    """
    case.only_with("attention_mask", case.full_masks or case.key_mask)
    view = case.view
    if case.full_masks:
        keyless = np.any([mask.keyless for mask in case.full_masks], axis=0)
    else:
        keyless = view.in_rows(~view.rows_with(~case.masked))

    def message(at: Spot) -> str:
        return (
            f"The mask allows no key at all for {at}. Some kernels turn a softmax over nothing into NaN, which then "
            "reaches every gradient."
        )

    severity: Severity | None = "error" if keyless.any() and (keyless & ~intended_padding(case)).any() else None
    yield Hit(keyless, message, "Let every token, padding too, see at least itself.", severity)


@rule(
    "attention-to-future",
    topic="mask",
    explains=MASK_DIFFERS,
    trusts=("mask",),
    unless=("loss-on-placeholders",),
)
def attention_to_future(case: Case) -> Iterator[Hit]:
    """A token sees a later one in a causal model, or a frame sees a later frame.

    Seeing ahead is sound inside an image, in a prefix with no loss, and in a model that predicts no next token. A
    prefix gets a note.
    """
    view, layers = case.view, case.batch.distinct_layers
    case.only_with("a causal model", case.model_config.is_causal is not False)
    case.only_with("tokens", view.length)
    if not any((layer.mask.blocks.diagonal > 0).any() for layer in layers):
        return
    is_label = np.roll(view.loss_mask, 1) & view.continues
    # Where a config gives only a text's length, its labels are the next tokens all the same.
    knows_labels = view.targets is not None and (view.ids is not None or case.is_specified)
    if view.splits is None and not knows_labels:
        is_label = view.is_text
    copying = sees_later_keys(case, is_label & ~bidirectional_tokens(case)) & predicts_next_token(case)
    fix = "Keep that text causal. For a model that is not causal, put `is_causal: false` in the context."
    if case.full_masks:
        # The mask was given, so a layer is assumed only if the model does not apply it as it is.
        fix = next((layer.leak_fix for layer in layers if layer.basis == "assumed"), fix)
    yield Hit(
        copying,
        lambda at: (
            f"The mask lets {at} see later text that the model is to predict. The loss falls by copying, and "
            "generation fails."
        ),
        fix,
    )
    explained = view.in_rows(view.rows_with(copying))
    if view.splits is None and (is_image := image_tokens(case)) is not None:
        # These are left to `image-attends-later-image`, which knows their cause.
        explained |= is_image
    for difference, tokens in _on_first_layer(mask_differences(case), lambda difference: difference.reads_ahead):
        yield _sees_ahead(case, difference, tokens & ~explained)
    if view.splits is None and not copying.any():
        yield Hit(
            sees_later_keys(case, view.is_text) & ~violation(case, MASK_DIFFERS)[: view.length],
            lambda at: f"The mask lets {at} see later tokens that carry no label, as in a prefix model or an image.",
            "If the model is causal throughout, block every key after its query.",
            "note",
        )


def _sees_ahead(case: Case, difference: MaskDifference, tokens: Bools) -> Hit:
    later = "later tokens" if case.view.splits is None else "a later frame or split"
    return Hit(
        tokens,
        lambda at: f"{_where(case, difference)} lets {at} see {later}, which it will not have in generation.",
        f"Block those pairs. {_IF_MEANT}",
    )
