"""How a batch shows itself in Jupyter: its mask and counts, then the start of its transcript if it has text."""

from seqviz.checks import Findings
from seqviz.core.batch import Batch
from seqviz.figures.notebook import batch_html as card_html
from seqviz.figures.transcripts import markup
from seqviz.figures.transcripts.sides import have_words
from seqviz.figures.transcripts.transcript import Transcript

_TOKENS_SHOWN = 1000


def batch_html(batch: Batch) -> str:
    if not have_words(batch):
        return card_html(batch)
    transcript = Transcript(batch, Findings(batch.findings), page_tokens=_TOKENS_SHOWN)
    text = transcript.html("`seqviz.transcript(batch)` has all, with the Doctor's findings.", findings=False)
    return f'{card_html(batch)}{markup.STYLE}<div style="margin-top:12px">{text}</div>'
