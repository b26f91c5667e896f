"""Hypothesis strategies for masks and small Cosmos configs."""

from hypothesis import strategies as st


@st.composite
def split_lists(draw, longest=7):
    """Documents of splits, as the three arguments of `Mask.from_splits`."""
    split = st.tuples(st.integers(0, longest), st.sampled_from(["causal", "full", "noise"]))
    documents = draw(st.lists(st.lists(split, min_size=1, max_size=5), min_size=1, max_size=4))
    documents[0].append((draw(st.integers(1, longest)), "causal"))
    lens, modes = zip(*(each for document in documents for each in document), strict=True)
    return [sum(length for length, _ in document) for document in documents], list(lens), list(modes)


@st.composite
def windows(draw, layout):
    """One layer's integer parameters that fit `layout`."""
    window = [draw(st.integers(2, length)) for length in layout]
    return {
        "window_size": window,
        "stride": [draw(st.integers(1, size)) for size in window],
        "dilation": [draw(st.integers(1, length // size)) for length, size in zip(layout, window, strict=True)],
        "is_causal": [draw(st.booleans()) for _ in layout],
    }


@st.composite
def video_samples(draw):
    frames = draw(st.integers(2, 4))
    sample = {
        "text": {"length": draw(st.integers(0, 3))},
        "vision": {"latent": [frames, draw(st.integers(3, 5)), draw(st.integers(3, 5))], "fps": 12},
    }
    return sample | ({"action": {"steps": 2 * (frames - 1)}} if draw(st.booleans()) else {})


@st.composite
def packings(draw, samples, layers=1):
    """These samples in some mode: standard, supertokens or windows, with any patch size."""
    patch = draw(st.integers(1, 2))
    options = {
        "latent_patch_size": patch,
        "temporal_compression_factor": 2,
        "position_embedding_type": "unified_3d_mrope",
    }
    config = {"samples": samples, "options": options, "model": {"num_layers": layers}}
    if draw(st.booleans()):
        config["special_tokens"] = {"bos_token_id": 1}
    mode = draw(st.sampled_from(["standard", "supertokens", "windows", "windows"]))
    if mode == "windows":
        latents = [sample["vision"]["latent"] for sample in samples]
        frames, height, width = (min(axis) for axis in zip(*latents, strict=True))
        smallest = (frames, -(-height // patch), -(-width // patch))
        return config | {"attention": {"natten_parameter_list": [draw(windows(smallest)) for _ in range(layers)]}}
    options["include_end_of_generation_token"] = draw(st.booleans())
    options["video_temporal_causal"] = mode == "supertokens" and len({"action" in sample for sample in samples}) == 1
    return config


def configs(layers=1):
    return st.lists(video_samples(), min_size=1, max_size=3).flatmap(lambda samples: packings(samples, layers))


@st.composite
def spans(draw, length):
    start = draw(st.integers(0, length - 1))
    return start, draw(st.integers(start + 1, length))
