"""Proof of which prompt was used, with no answer attached."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from seqviz.systems.token_rows.hashing import digest_tensor, require_domain, tensor_hash
from seqviz.systems.token_rows.validation import DIGEST_BYTES, is_count, require, require_each, require_tensor

_BAD = "bad_packet"
_SEALS = ("input_ids_sha256", "input_mask_sha256", "authority_sha256")


@dataclass(frozen=True, kw_only=True)
class HashDomains:
    """Each ends in a zero byte, and keeps the hashes of one purpose apart from all others."""

    ids: bytes = b"seqviz.ids.v1\0"
    mask: bytes = b"seqviz.mask.v1\0"
    packet: bytes = b"seqviz.packet.v1\0"

    def __post_init__(self) -> None:
        for domain in (self.ids, self.mask, self.packet):
            require_domain(domain)


_DOMAINS = HashDomains()


@dataclass(frozen=True, eq=False, kw_only=True)
class SealedPrompt:
    """Made by `seal_prompt`. A digest is 32 bytes."""

    input_ids: Tensor  # int64 [1, L]
    input_mask: Tensor  # bool [1, L], all true
    global_cursor: int
    prompt_sha256: bytes
    window_sha256: bytes
    row_authority_sha256: tuple[bytes, ...]  # component and work id
    provenance: tuple[bytes, ...]
    source_ranges_sha256: bytes
    target_entered_forward: bool
    input_ids_sha256: bytes = b""
    input_mask_sha256: bytes = b""
    authority_sha256: bytes = b""

    def verify(self, domains: HashDomains = _DOMAINS) -> None:
        """Raises unless every field is as it was when sealed."""
        fresh = _sealed(self, domains)
        for name in _SEALS:
            problem = (
                f"{name}: it does not match, so the prompt changed after sealing or the domains differ. Seal it again."
            )
            require(getattr(self, name) == getattr(fresh, name), _BAD, problem)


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
    domains: HashDomains = _DOMAINS,
) -> SealedPrompt:
    """The tensors are kept, not copied, so `verify` also finds a later change to them."""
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
    return _sealed(unsealed, domains)


def _sealed(prompt: SealedPrompt, domains: HashDomains) -> SealedPrompt:
    _check(prompt)
    ids, mask = tensor_hash(domains.ids, prompt.input_ids), tensor_hash(domains.mask, prompt.input_mask)
    fields = (
        prompt.input_ids,
        prompt.input_mask,
        torch.tensor([int(prompt.global_cursor)]),
        *digest_tensor([prompt.prompt_sha256, prompt.window_sha256]),
        digest_tensor(prompt.row_authority_sha256),
        *digest_tensor([*prompt.provenance, ids, mask, prompt.source_ranges_sha256]),
        torch.tensor(False),
    )
    authority = hashlib.sha256(domains.packet + b"".join(tensor_hash(domains.packet, field) for field in fields))
    return replace(prompt, input_ids_sha256=ids, input_mask_sha256=mask, authority_sha256=authority.digest())


def _check(prompt: SealedPrompt) -> None:
    require_tensor(prompt.input_ids, "input_ids", _BAD, torch.int64, 1, "L")
    require(prompt.input_ids.numel() > 0, _BAD, "input_ids: the prompt is empty. Give at least one token.")
    require_each(prompt.input_ids[0] >= 0, "input_ids[0]", _BAD, "this id is negative. Give ids from 0.")
    require_tensor(prompt.input_mask, "input_mask", _BAD, torch.bool, *prompt.input_ids.shape)
    require_each(prompt.input_mask[0], "input_mask[0]", _BAD, "this token is masked. Seal the prompt unpadded.")
    require(is_count(prompt.global_cursor), _BAD, "global_cursor: it will not do. Give an int from 0.")
    require(len(prompt.row_authority_sha256) == 2, _BAD, "row_authority_sha256: give two digests, component and work.")
    digests = {
        "prompt_sha256": [prompt.prompt_sha256],
        "window_sha256": [prompt.window_sha256],
        "row_authority_sha256": prompt.row_authority_sha256,
        "provenance": prompt.provenance,
        "source_ranges_sha256": [prompt.source_ranges_sha256],
    }
    for name, values in digests.items():
        valid = all(isinstance(value, bytes) and len(value) == DIGEST_BYTES for value in values)
        require(valid, _BAD, f"{name}: a digest will not do. Give {DIGEST_BYTES} bytes for each.")
    require(
        prompt.target_entered_forward is False,
        _BAD,
        "target_entered_forward: a prompt that was run with its answer proves nothing. Run the prompt alone.",
    )
