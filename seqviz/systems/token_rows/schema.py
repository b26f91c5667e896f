"""The keys of a `layout: token_rows` config. docs/systems/token-rows.md describes them for users."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from seqviz.core.config.schema import Spec
from seqviz.core.config.text import Text
from seqviz.core.validation.fields import Flag, Real, Size, StrictModel, parse_number
from seqviz.systems.token_rows.sources import HEX_DIGEST


def _lower_case_digest(text: str) -> str:
    if not HEX_DIGEST.fullmatch(text):
        raise ValueError("this is not a SHA-256 digest. Give 64 hex digits, in quotes.")
    return text.lower()


Digest = Annotated[str, AfterValidator(_lower_case_digest)]


class Tamper(StrictModel):
    """Tokens that replace a row's own after it was hashed, to show what a damaged file looks like."""

    prompt: Text | None = None
    answer: Text | None = None


class RowSpec(StrictModel):
    """One row. `TokenRows` describes the digests and the intent targets."""

    prompt: Text
    answer: Text
    corrected_prompt: Text | None = None  # another prompt for the same answer
    task_intent_targets: tuple[Real, ...] = ()
    prompt_sha256: Digest | None = None
    window_sha256: Digest | None = None
    authority_sha256: tuple[Digest, Digest] = ("0" * 64, "0" * 64)
    tamper: Tamper = Tamper()
    repeat: Size = 1


class Options(StrictModel):
    use_corrected_prompts: Flag = False  # lay them out; the tensors and the file keep the original prompts
    global_cursor_start: Annotated[int, Field(ge=0), BeforeValidator(parse_number)] = 0


class Schema(Spec):
    options: Options = Options()
    samples: tuple[RowSpec, ...] = Field(min_length=1)

    def texts(self) -> Iterable[Text]:
        for row in self.samples:
            texts = (row.prompt, row.answer, row.corrected_prompt, row.tamper.prompt, row.tamper.answer)
            yield from (text for text in texts if text)
