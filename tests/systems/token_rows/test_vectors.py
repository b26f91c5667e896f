from dataclasses import replace

import numpy as np
import torch

from seqviz import SeqvizError
from seqviz import token_rows as tr
from tests.support import vectors

DTYPES = {
    "token_ids": torch.int32,
    "row_offsets": torch.int64,
    "token_offsets": torch.int64,
    "prompt_lengths": torch.int32,
    "row_authority_index": torch.int32,
    "input_ids": torch.int64,
    "input_mask": torch.bool,
}


def digest_bytes(value):
    return bytes.fromhex(value) if isinstance(value, str) else [digest_bytes(each) for each in value]


def digest_table(value):
    def numbers(each):
        return list(each) if isinstance(each, bytes) else [numbers(part) for part in each]

    return torch.tensor(numbers(digest_bytes(value)), dtype=torch.uint8) if value else torch.zeros(0, 32).byte()


def fields_of(given, digests):
    def converted(name, value):
        if name in DTYPES:
            return torch.tensor(value, dtype=DTYPES[name])
        if name == "task_intent_targets":
            return None if value is None else torch.tensor(np.array(value, dtype=np.float32))
        return digests(value) if name.endswith("sha256") or name == "provenance" else value

    return {name: converted(name, value) for name, value in given.items()}


def run_hash(domain, dtype, shape, data):
    values = [float(each) if isinstance(each, str) else each for each in data]
    tensor = torch.tensor(values, dtype=getattr(torch, dtype)).reshape(shape)
    return {"sha256": tr.tensor_hash(domain.encode(), tensor).hex()}


def run_batch(row, corrected_prompt_ids, metadata=None, **given):
    batch = tr.TokenRows(**fields_of(given, digest_table))
    training = tr.training_row(batch, row, corrected_prompt_ids=corrected_prompt_ids, metadata=metadata)
    return {"rows": len(batch), "row": dict(training)}


def run_shard(**given):
    return {"rows": len(tr.ShardGeometry(**fields_of(given, digest_table)))}


def run_source_range(**given):
    return {"ok": len(tr.SourceRange(**given).tokens) > 0}


def run_packet(domains, tamper=None, **given):
    domains = tr.HashDomains(**{name: domain.encode() for name, domain in domains.items()})
    sealed = tr.seal_prompt(**fields_of(given, digest_bytes), domains=domains)
    replace(sealed, **fields_of(tamper or {}, digest_bytes)).verify(domains)
    return {name: getattr(sealed, name).hex() for name in ("input_ids_sha256", "input_mask_sha256", "authority_sha256")}


RUN = {"hash": run_hash, "batch": run_batch, "shard": run_shard, "source_range": run_source_range, "packet": run_packet}


@vectors("token-rows")
def test_matches_the_original(case):
    def result(variant):
        try:
            return RUN[case["input"]["op"]](**case["input"]["base"] | variant)
        except SeqvizError as error:
            return {"error": error.code}

    assert [result(variant) for variant in case["input"]["variants"]] == case["expected"]
