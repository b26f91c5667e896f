"""The keys of `layout: token_rows`."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from seqviz.core.config.schema import Spec
from seqviz.core.config.text import Text
from seqviz.core.validation.fields import Flag, Real, Size, StrictModel, parse_number
from seqviz.systems.token_rows.sources import HEX_DIGEST


def _digest(text: str) -> str:
    if not HEX_DIGEST.fullmatch(text):
        raise ValueError("this is not a SHA-256 digest. Give 64 hex digits, in quotes.")
    return text.lower()


Digest = Annotated[str, AfterValidator(_digest)]


class Tamper(StrictModel):
    """What takes the place of a row's tokens after they were hashed."""

    prompt: Text | None = None
    answer: Text | None = None


class RowSpec(StrictModel):
    prompt: Text
    answer: Text
    corrected_prompt: Text | None = None
    task_intent_targets: tuple[Real, ...] = ()
    prompt_sha256: Digest | None = None
    window_sha256: Digest | None = None
    authority_sha256: tuple[Digest, Digest] = ("0" * 64, "0" * 64)
    tamper: Tamper = Tamper()
    repeat: Size = 1


class Options(StrictModel):
    use_corrected_prompts: Flag = False
    global_cursor_start: Annotated[int, Field(ge=0), BeforeValidator(parse_number)] = 0


class Schema(Spec):
    options: Options = Options()
    samples: tuple[RowSpec, ...] = Field(min_length=1)

    def texts(self) -> Iterable[Text]:
        for row in self.samples:
            yield from filter(
                None, (row.prompt, row.answer, row.corrected_prompt, row.tamper.prompt, row.tamper.answer)
            )
