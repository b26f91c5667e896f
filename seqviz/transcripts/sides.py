"""Two batches' texts side by side, sample by sample."""

from html import escape

from seqviz.batch import Batch
from seqviz.chat.words import Words
from seqviz.transcripts import markup
from seqviz.transcripts.value import Transcript

SAMPLES_AT_ONCE = 6
_MOST_TOKENS = 600  # of one sample


def have_words(*batches: Batch) -> bool:
    return all(Words.of(batch) is not None for batch in batches)


def sides_html(a: Transcript, b: Transcript, samples: range) -> str:
    """It needs `markup.STYLE`."""

    def side(transcript: Transcript, sample: int) -> str:
        start, stop = transcript.batch.layout.sample_span(sample)
        if start == stop:
            return f'<p class="svt-remark">It has no sample {sample:,}.</p>'
        return markup.page_html(transcript.opening_of(f"Sample {sample:,}", start, stop, _MOST_TOKENS))

    heads = "".join(
        f"<h4>{name}: {escape(each.batch.name)} <span>{each.summary()}</span></h4>"
        for name, each in (("A", a), ("B", b))
    )
    rows = "".join(side(each, sample) for sample in samples for each in (a, b))
    return (
        f'<div class="svt">{markup.LEGEND}<div class="svt-pair">{heads}</div>'
        f'<div class="svt-scroll"><div class="svt-pair">{rows}</div></div></div>'
    )
