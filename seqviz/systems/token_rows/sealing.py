"""Seals a prompt with digests, as proof of exactly which tokens a model was given, with no answer attached."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.systems.token_rows.hashing import require_domain, stack_digests, tensor_hash
from seqviz.systems.token_rows.validation import DIGEST_BYTES, require, require_all, require_count, require_tensor

_BAD_PACKET = "bad_packet"  # the code of every error about a sealed prompt


@dataclass(frozen=True, kw_only=True)
class HashDomains:
    r"""The domains of a sealed prompt's three digests. See `tensor_hash` for what a domain is.

    Args:
        ids: The domain of `input_ids_sha256`.
        mask: The domain of `input_mask_sha256`.
        packet: The domain of `authority_sha256`, which covers the whole sealed prompt.

    Raises:
        SeqvizError: If a domain is not bytes that end in a zero byte.

    Example:
        >>> from seqviz import token_rows
        >>> token_rows.HashDomains(ids=b"my.ids.v1\0").mask
        b'seqviz.mask.v1\x00'
    """

    ids: bytes = b"seqviz.ids.v1\0"
    mask: bytes = b"seqviz.mask.v1\0"
    packet: bytes = b"seqviz.packet.v1\0"

    def __post_init__(self) -> None:
        for domain in (self.ids, self.mask, self.packet):
            require_domain(domain)


_DEFAULT_DOMAINS = HashDomains()


@dataclass(frozen=True, eq=False, kw_only=True)
class SealedPrompt:
    """A prompt of L tokens and its origin, with the digests that `seal_prompt` computed. Every digest is 32 bytes.

    Attributes:
        input_ids: int64 [1, L]. The prompt.
        input_mask: bool [1, L], all true.
        global_cursor: The prompt's place in its corpus.
        prompt_sha256: The digest that identifies the prompt, as in `TokenRows`.
        window_sha256: The digest that identifies the prompt's whole row.
        row_authority_sha256: The two digests of where the row came from: its component and its work id.
        provenance: Any further digests of the caller's.
        source_ranges_sha256: The caller's digest of the row's source ranges.
        target_entered_forward: Whether the model also saw the answer. It is always False.
        input_ids_sha256: The hash of `input_ids`.
        input_mask_sha256: The hash of `input_mask`.
        authority_sha256: The hash of all the other fields.

    Example:
        >>> import torch
        >>> from seqviz import token_rows
        >>> ids, digest = torch.tensor([[3, 10, 17]]), bytes(32)
        >>> sealed = token_rows.seal_prompt(
        ...     ids, torch.ones_like(ids, dtype=torch.bool), global_cursor=0, prompt_sha256=digest,
        ...     window_sha256=digest, row_authority_sha256=[digest, digest], source_ranges_sha256=digest,
        ... )
        >>> sealed.input_ids_sha256 == token_rows.tensor_hash(token_rows.HashDomains().ids, ids)
        True
    """

    input_ids: Tensor
    input_mask: Tensor
    global_cursor: int
    prompt_sha256: bytes
    window_sha256: bytes
    row_authority_sha256: tuple[bytes, ...]
    provenance: tuple[bytes, ...]
    source_ranges_sha256: bytes
    target_entered_forward: bool
    input_ids_sha256: bytes = b""
    input_mask_sha256: bytes = b""
    authority_sha256: bytes = b""

    def verify(self, domains: HashDomains = _DEFAULT_DOMAINS) -> None:
        """Check that every field is as it was when the prompt was sealed.

        Args:
            domains: The domains that it was sealed with.

        Raises:
            SeqvizError: If a field has changed, or the domains differ.

        Example:
            >>> import torch
            >>> from seqviz import token_rows
            >>> ids, digest = torch.tensor([[3, 10, 17]]), bytes(32)
            >>> sealed = token_rows.seal_prompt(
            ...     ids, torch.ones_like(ids, dtype=torch.bool), global_cursor=0, prompt_sha256=digest,
            ...     window_sha256=digest, row_authority_sha256=[digest, digest], source_ranges_sha256=digest,
            ... )
            >>> sealed.verify()
            >>> ids[0, 0] = 4
            >>> sealed.verify()
            Traceback (most recent call last):
            seqviz.core.errors.SeqvizError: input_ids_sha256: it does not match...
        """
        resealed = _with_digests(self, domains)
        for name in ("input_ids_sha256", "input_mask_sha256", "authority_sha256"):
            if getattr(self, name) != getattr(resealed, name):
                raise SeqvizError(
                    f"{name}: it does not match, so the prompt changed after sealing or the domains differ. "
                    "Seal it again.",
                    code=_BAD_PACKET,
                )


def seal_prompt(
    input_ids: Tensor,
    input_mask: Tensor,
    *,
    global_cursor: int,
    prompt_sha256: bytes,
    window_sha256: bytes,
    row_authority_sha256: Sequence[bytes],
    source_ranges_sha256: bytes,
    provenance: Sequence[bytes] = (),
    target_entered_forward: bool = False,
    domains: HashDomains = _DEFAULT_DOMAINS,
) -> SealedPrompt:
    """Hash a prompt together with its origin, so that any later change to either can be found.

    Args:
        input_ids: The prompt, as a contiguous int64 [1, L] tensor on the CPU.
        input_mask: A bool [1, L] tensor that is all true, because a prompt is sealed without padding.
        global_cursor: The prompt's place in its corpus.
        prompt_sha256: The digest that identifies the prompt. Like every digest here, it is 32 bytes.
        window_sha256: The digest that identifies the prompt's whole row.
        row_authority_sha256: The two digests of where the row came from: its component and its work id.
        source_ranges_sha256: Your digest of the row's source ranges.
        provenance: Any further digests that the seal should cover.
        target_entered_forward: Whether the model also saw the answer. True is refused.
        domains: The domains of the three digests.

    Returns:
        The sealed prompt. It keeps the two tensors without copying them, so its `verify` also finds a change to them.

    Raises:
        SeqvizError: If an argument is not as described here, or the prompt is empty or has a negative id.

    Example:
        >>> import torch
        >>> from seqviz import token_rows
        >>> ids, digest = torch.tensor([[3, 10, 17]]), bytes(32)
        >>> sealed = token_rows.seal_prompt(
        ...     ids, torch.ones_like(ids, dtype=torch.bool), global_cursor=0, prompt_sha256=digest,
        ...     window_sha256=digest, row_authority_sha256=[digest, digest], source_ranges_sha256=digest,
        ... )
        >>> len(sealed.authority_sha256)
        32
    """
    unsealed = SealedPrompt(
        input_ids=input_ids,
        input_mask=input_mask,
        global_cursor=global_cursor,
        prompt_sha256=prompt_sha256,
        window_sha256=window_sha256,
        row_authority_sha256=tuple(row_authority_sha256),
        provenance=tuple(provenance),
        source_ranges_sha256=source_ranges_sha256,
        target_entered_forward=target_entered_forward,
    )
    return _with_digests(unsealed, domains)


def _with_digests(prompt: SealedPrompt, domains: HashDomains) -> SealedPrompt:
    """Validate the prompt's fields, and return it with its three digests computed afresh."""
    _check_fields(prompt)
    ids_digest = tensor_hash(domains.ids, prompt.input_ids)
    mask_digest = tensor_hash(domains.mask, prompt.input_mask)
    # The order and the shapes of these tensors define the seal. A `*` makes every digest a [32] tensor of its own.
    sealed_tensors = (
        prompt.input_ids,
        prompt.input_mask,
        torch.tensor([int(prompt.global_cursor)]),
        *stack_digests([prompt.prompt_sha256, prompt.window_sha256]),
        stack_digests(prompt.row_authority_sha256),  # [2, 32]
        *stack_digests([*prompt.provenance, ids_digest, mask_digest, prompt.source_ranges_sha256]),
        torch.tensor(prompt.target_entered_forward),
    )
    seal = hashlib.sha256(domains.packet)
    for tensor in sealed_tensors:
        seal.update(tensor_hash(domains.packet, tensor))
    return replace(prompt, input_ids_sha256=ids_digest, input_mask_sha256=mask_digest, authority_sha256=seal.digest())


def _check_fields(prompt: SealedPrompt) -> None:
    ids, mask = prompt.input_ids, prompt.input_mask
    require_tensor(ids, "input_ids", torch.int64, [1, "L"], code=_BAD_PACKET)
    require(ids.numel() > 0, "input_ids: the prompt is empty. Give at least one token.", code=_BAD_PACKET)
    require_all(ids[0] >= 0, "input_ids[0]", "this id is negative. Give ids from 0.", code=_BAD_PACKET)
    require_tensor(mask, "input_mask", torch.bool, list(ids.shape), code=_BAD_PACKET)
    require_all(mask[0], "input_mask[0]", "this token is masked. Seal the prompt unpadded.", code=_BAD_PACKET)
    require_count(prompt.global_cursor, "global_cursor", code=_BAD_PACKET)
    if len(prompt.row_authority_sha256) != 2:
        raise SeqvizError("row_authority_sha256: give two digests, the component and the work id.", code=_BAD_PACKET)
    digests_by_field = {
        "prompt_sha256": [prompt.prompt_sha256],
        "window_sha256": [prompt.window_sha256],
        "row_authority_sha256": prompt.row_authority_sha256,
        "provenance": prompt.provenance,
        "source_ranges_sha256": [prompt.source_ranges_sha256],
    }
    for name, digests in digests_by_field.items():
        if not all(isinstance(digest, bytes) and len(digest) == DIGEST_BYTES for digest in digests):
            raise SeqvizError(f"{name}: a digest is not valid. Give {DIGEST_BYTES} bytes for each.", code=_BAD_PACKET)
    if prompt.target_entered_forward is not False:
        raise SeqvizError(
            "target_entered_forward: a prompt that was run with its answer proves nothing. Run the prompt alone.",
            code=_BAD_PACKET,
        )
