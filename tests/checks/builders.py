"""Healthy batches in each convention, built token by token with no help from seqviz."""

import torch

PAD, BOS, EOS = 0, 1, 2
IDS = {"pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": EOS}
OPEN, CLOSE, IMAGE, VIDEO = 92, 93, 95, 96
QWEN = {"image_token_id": IMAGE, "video_token_id": VIDEO, "spatial_merge_size": 2, "tokens_per_second": 2}
AUDIO = {"audio_stream_bos_id": 1024, "audio_stream_eos_id": 1025, "use_delay_pattern": True}


def document(length, seed=0):
    return [BOS, *(10 + (7 * seed + 3 * i) % 80 for i in range(length - 2)), EOS]


def running(lens):
    return [sum(lens[:i]) for i in range(len(lens) + 1)]


def int32(values):
    return torch.tensor(values, dtype=torch.int32)


def packed(rows, width=None):
    """TRL's form: each row's padding is one more segment, and the offsets run over all rows."""
    width = width or max(map(sum, rows))
    ids, labels, positions, lens = [], [], [], []
    for row in rows:
        for length in row:
            own = document(length, len(lens))
            ids += own
            labels += [-100, *own[1:]]
            lens.append(length)
        if spare := width - sum(row):
            ids, labels, lens = ids + [PAD] * spare, labels + [-100] * spare, [*lens, spare]
    positions = [i for length in lens for i in range(length)]
    numbers = [number for number, length in enumerate(lens) for _ in range(length)]
    batch = {"input_ids": ids, "labels": labels, "position_ids": positions}
    return {key: torch.tensor(values).view(-1, width) for key, values in batch.items()} | {
        "seq_idx": int32(numbers).view(-1, width),
        "cu_seq_lens_q": int32(running(lens)),
        "cu_seq_lens_k": int32(running(lens)),
        "max_length_q": max(lens),
        "max_length_k": max(lens),
        "context": IDS | {"attn_implementation": "flash_attention_2"},
    }


def by_positions(rows, width=None):
    batch = packed(rows, width)
    context = IDS | {"attn_implementation": "sdpa", "use_cache": False}
    return {key: batch[key] for key in ("input_ids", "labels", "position_ids")} | {"context": context}


def block_causal(numbers):
    return (numbers[:, None, :, None] == numbers[:, None, None, :]).tril()


def masked(rows, width=None):
    return by_positions(rows, width) | {"attention_mask": block_causal(packed(rows, width)["seq_idx"])}


def additive(mask, dtype=torch.float32):
    return torch.zeros(mask.shape, dtype=dtype).masked_fill(~mask, torch.finfo(dtype).min)


def padded(lens, side="right", pad=PAD):
    width = max(lens)

    def row(values, fill):
        spare = [fill] * (width - len(values))
        return values + spare if side == "right" else spare + values

    documents = [document(length, seed) for seed, length in enumerate(lens)]
    return {
        "input_ids": torch.tensor([row(each, pad) for each in documents]),
        "labels": torch.tensor([row(each, -100) for each in documents]),
        "attention_mask": torch.tensor([row([1] * length, 0) for length in lens]),
        "position_ids": torch.tensor([row(list(range(length)), 1) for length in lens]),
        "context": IDS | {"pad_token_id": pad},
    }


def megatron(rows, width=None):
    """Pre-shifted. The padding joins the last document, and continues its positions."""
    width = width or max(map(sum, rows))
    batch = {key: [] for key in ("tokens", "labels", "loss_mask", "position_ids", "cu_seqlens", "max_seqlen")}
    for row in rows:
        spare = width - sum(row)
        lens = [*row[:-1], row[-1] + spare]
        ids = [token for seed, length in enumerate(row) for token in document(length, seed)] + [PAD] * spare
        batch["tokens"].append(ids)
        batch["labels"].append([*ids[1:], PAD])
        batch["loss_mask"].append([float(token not in (EOS, PAD)) for token in ids])
        batch["position_ids"].append([i for length in lens for i in range(length)])
        batch["cu_seqlens"].append(running(lens) + [width] * (width - len(lens)))
        batch["max_seqlen"].append(max(lens))
    tensors = {key: int32(values) if "seqlen" in key else torch.tensor(values) for key, values in batch.items()}
    return tensors | {"context": IDS | {"cp_size": 1}}


def qwen(rows, seconds=0.5):
    """Each row is a list of samples, and each sample one grid (t, h, w) in tokens. Rows are padded on the right."""
    grids, built = {IMAGE: [], VIDEO: []}, []
    for row in rows:
        built.append([])
        for t, h, w in row:
            token = VIDEO if t > 1 else IMAGE
            grids[token].append([t, 2 * h, 2 * w])
            own = [(11, 0, 0, 0), (OPEN, 1, 1, 1)]
            own += [
                (token, 2 + int(i * seconds * 2), 2 + y, 2 + x) for i in range(t) for y in range(h) for x in range(w)
            ]
            after = max(max(each[1:]) for each in own) + 1
            own += [(token, after + i, after + i, after + i) for i, token in enumerate((CLOSE, 12, EOS))]
            built[-1] += [(each[0], i, *each[1:]) for i, each in enumerate(own)]
    width = max(map(len, built))
    table = torch.tensor([row + [(PAD, i, i, i, i) for i in range(width - len(row))] for row in built]).permute(2, 0, 1)
    ids = table[0]
    batch = {"input_ids": ids, "position_ids": table[1:], "mm_token_type_ids": (ids == IMAGE) + 2 * (ids == VIDEO)}
    batch |= {
        f"{name}_grid_thw": torch.tensor(grids[t]) for name, t in (("image", IMAGE), ("video", VIDEO)) if grids[t]
    }
    if grids[VIDEO]:
        batch["second_per_grid_ts"] = torch.full([len(grids[VIDEO])], seconds)
    return batch | {"context": IDS | QWEN | {"attn_implementation": "sdpa", "use_cache": False}}


def bagel(samples, padding=3):
    """Each sample is a prompt, a ViT image of (h, w) patches, and an answer with loss."""
    names = ("text_ids", "text_indexes", "position_ids", "vit_token_indexes", "vit_position_ids", "label_ids")
    lists = {f"packed_{name}": [] for name in names} | {"ce_loss_indexes": [], "vit_token_seqlens": []}
    sample_lens, split_lens, at = [], [], 0
    for h, w in samples:
        prompt, answer, size = document(3), document(4, 1), h * w
        lists["packed_text_ids"] += [*prompt, OPEN, CLOSE, *answer]
        lists["packed_text_indexes"] += [*range(at, at + 4), *range(at + 4 + size, at + 9 + size)]
        lists["packed_position_ids"] += [0, 1, 2, *[3] * (size + 2), 4, 5, 6, 7]
        lists["packed_vit_token_indexes"] += range(at + 4, at + 4 + size)
        lists["packed_vit_position_ids"] += [70 * y + x for y in range(h) for x in range(w)]
        lists["vit_token_seqlens"].append(size)
        lists["packed_label_ids"] += answer[1:]
        lists["ce_loss_indexes"] += range(at + 5 + size, at + 8 + size)
        split_lens += [3, size + 2, 4]
        sample_lens.append(size + 9)
        at += size + 9
    return {key: torch.tensor(values) for key, values in lists.items()} | {
        "sequence_length": at,
        "sample_lens": [*sample_lens, padding],
        "split_lens": [*split_lens, padding],
        "attn_modes": ["causal", "full", "causal"] * len(samples) + ["causal"],
        "context": IDS | {"max_num_tokens": at + padding},
    }


def higgs(clips, codebooks=4):
    rows = [
        [
            code
            for frames in clips
            for code in [1024] * (k + 1) + [100 * k + t for t in range(frames)] + [1025] * (codebooks - k)
        ]
        for k in range(codebooks)
    ]
    return {"audio_out_ids": torch.tensor(rows), "context": dict(AUDIO)}


def fastdeploy(lens, slots):
    spare = running([slots - length for length in lens])[1:]
    return {"max_seq_len": slots, "seq_lens": int32(lens), "cum_offsets": int32(spare), "token_num": sum(lens)}


def changed(batch, key, where, value):
    """A copy in which `batch[key][where]` is `value`."""
    tensor = batch[key].clone()
    tensor[where] = torch.as_tensor(value, dtype=tensor.dtype)
    return batch | {key: tensor}


def told(batch, **model_config):
    return batch | {"context": batch.get("context", {}) | model_config}


def without(batch, *keys):
    return {key: value for key, value in batch.items() if key not in keys}
