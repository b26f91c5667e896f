"""The rules written out pair by pair and token by token, as slow oracles that share no code with seqviz."""

import itertools
import math

import numpy as np


def declared_mask(document_lens, split_lens, modes):
    document = np.repeat(range(len(document_lens)), document_lens)
    split = np.repeat(range(len(split_lens)), split_lens)
    mask = np.zeros((len(split), len(split)), dtype=bool)
    for q, k in np.ndindex(mask.shape):
        together, key_mode = split[q] == split[k], modes[split[k]]
        mask[q, k] = (
            document[q] == document[k]
            and (k <= q or (together and key_mode != "causal"))
            and (together or key_mode != "noise")
        )
    return mask


def axis_allows(x, y, length, window, stride, dilation, causal):
    if x % dilation != y % dilation:
        return False
    i, j, size = x // dilation, y // dilation, math.ceil((length - x % dilation) / dilation)
    group = i // stride * stride
    if causal:
        return min(group + stride - 1, size - 1) - window < j <= i
    first = min(max(min(group + stride // 2, size - 1) - window // 2, 0), size - window)
    return first <= j < first + window


def neighbourhood_mask(layout, window, stride, dilation, is_causal):
    mask = np.ones((1, 1), dtype=bool)
    for axis in zip(layout, window, stride, dilation, is_causal, strict=True):
        mask = np.kron(mask, [[axis_allows(x, y, *axis) for y in range(axis[0])] for x in range(axis[0])])
    return mask


def tile(dense, q, k, shape):
    def pixels(start, stop, count):
        firsts = [start + n * (stop - start) // count for n in range(count + 1)]
        return [slice(a, max(b, a + 1)) for a, b in itertools.pairwise(firsts)]

    return np.array(
        [[dense[rows, columns].mean() for columns in pixels(*k, shape[1])] for rows in pixels(*q, shape[0])]
    )


def meanings(config):
    """(sample, part, item, frame, row, column) of every token of a Cosmos config with latent sizes."""
    options = config.get("options", {})
    patch, tcf = options.get("latent_patch_size", 1), options.get("temporal_compression_factor", 4)
    result = []
    for number, sample in enumerate(config["samples"]):
        vision, action = sample.get("vision"), sample.get("action")
        steps = [("action", 0, step) for step in range(action["steps"])] if action else []
        media = []
        for item, clip in enumerate([*vision.get("context", []), vision] if vision else []):
            frames, height, width = clip["latent"]
            cells = list(itertools.product(range(math.ceil(height / patch)), range(math.ceil(width / patch))))
            supertokens = action and options.get("video_temporal_causal")
            slots = [("null", 0, slot) for slot in range(frames * tcf - len(steps))] + steps if supertokens else []
            for frame in range(frames):
                media += slots[frame * tcf : (frame + 1) * tcf] + [("vision", item, frame, *cell) for cell in cells]
            steps = [] if supertokens else steps
        media += steps + [("sound", 0, frame) for frame in range(sample.get("sound", {}).get("frames", 0))]
        text = sample.get("text", {"length": 0})
        words = [("bos",)] * ("bos_token_id" in config.get("special_tokens", {}))
        words += [("caption", n) for n in range(text.get("length", len(text.get("ids", []))))]
        words += [("eos",)] + [("opening",)] * bool(media)
        closing = [("closing",)] * bool(media and options.get("include_end_of_generation_token"))
        result += [(number, *token) for token in words * (not options.get("skip_text_tokens")) + media + closing]
    return result
