"""Two batches' texts side by side, sample by sample."""

from html import escape

from seqviz.core.batch import Batch
from seqviz.figures.transcripts import markup
from seqviz.figures.transcripts.transcript import Transcript
from seqviz.formats.chat.words import TokenDecoder

SAMPLES_AT_ONCE = 6
_MOST_TOKENS = 600  # of one sample


def have_words(*batches: Batch) -> bool:
    """Whether all these batches have a tokenizer, or stored token strings, to decode with."""
    return all(TokenDecoder.of(batch) is not None for batch in batches)


def side_by_side_html(a: Transcript, b: Transcript, samples: range) -> str:
    """Write these samples of both batches as two columns of HTML. The page must also include `markup.STYLE`."""
    heads = "".join(
        f"<h4>{side}: {escape(transcript.batch.name)} <span>{transcript.summary()}</span></h4>"
        for side, transcript in (("A", a), ("B", b))
    )
    rows = "".join(_sample_html((a, b), sample) for sample in samples)
    return (
        f'<div class="svt">{markup.LEGEND}<div class="svt-pair">{heads}</div><div class="svt-scroll">{rows}</div></div>'
    )


def _sample_html(both: tuple[Transcript, Transcript], sample: int) -> str:
    """Write one sample of both batches, on a grid that keeps every turn level with the other side's."""
    sides, most_turns = [], 0
    for transcript in both:
        start, stop = transcript.batch.layout.sample_span(sample)
        if start == stop:
            sides.append(f'<p class="svt-remark">It has no sample {sample:,}.</p>')
            continue
        page = transcript.opening_of(f"Sample {sample:,}", start, stop, _MOST_TOKENS)
        (excerpt,) = page.excerpts
        sides.append(markup.excerpt_html(excerpt, page.marks))
        most_turns = max(most_turns, len(excerpt.turns))
    return f'<div class="svt-pair svt-level" style="--rows: {most_turns + 1}">{"".join(sides)}</div>'
