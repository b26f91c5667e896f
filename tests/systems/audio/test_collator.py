import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import seqviz
from seqviz import SeqvizError
from seqviz.audio import (
    AudioGroup,
    AudioSample,
    Waveform,
    apply_delay_pattern,
    as_batch,
    collate,
    collate_dpo,
    collate_grpo,
    revert_delay_pattern,
)
from tests.support import DEVICES
from tests.systems.audio.support import BOS, EOS, IDS, IN, OUT, options

CODES = [[1, 2], [3, 4]]


def clip(length, cuts=()):
    return Waveform(sample_rate=16_000, length=length, cuts=cuts)


@pytest.mark.parametrize("device", DEVICES)
@given(st.integers(1, 6), st.integers(0, 7))
def test_the_delay_pattern_and_its_inverse(device, count, frames):
    codes = torch.arange(count * frames, device=device).reshape(frames, count).T
    delayed = apply_delay_pattern(codes, BOS, EOS)
    assert delayed.tolist() == [[BOS] * k + row + [EOS] * (count - 1 - k) for k, row in enumerate(codes.tolist())]
    inside_a_batch = torch.cat([delayed, delayed], dim=1)[:, delayed.shape[1] :]
    assert torch.equal(revert_delay_pattern(inside_a_batch), codes)


def naive_chunks(length, cuts, size, split):
    ranges = [list(cut) for cut in cuts] or [[0, length]]
    if not split:
        for number, own in enumerate(ranges):
            own[0] = min(own[0], ranges[number - 1][1] if number else 0)
        ranges[-1][1] = length
    return [[at, min(at + size, end)] for start, end in ranges for at in range(start, end, size)]


clips = st.integers(0, 40).flatmap(
    lambda n: st.tuples(st.just(n), st.lists(st.tuples(st.integers(0, n), st.integers(0, n)), max_size=3))
)


@given(st.lists(clips, min_size=1, max_size=3), st.booleans(), st.booleans())
def test_chunking_matches_a_naive_version_and_never_shifts_the_codes(clips, split, triplets):
    text, expected = [], []
    chunks = [naive_chunks(length, cuts, 16, split) for length, cuts in clips]
    for own in chunks:
        text += [80, IN, 81, OUT]
        expected += ([80, IN, 81] * len(own) if triplets else [80, *[IN] * len(own), 81]) + [OUT]
    sample = AudioSample(text, text, [clip(*each) for each in clips], [[[n]] for n in range(2 * len(clips))])
    chosen = options(
        vad_cut=True, split_vads=split, duplicate_audio_triplet=triplets, chunk_size_seconds=0.001, round_to=1
    )
    result = collate([sample], chosen)
    assert (result.chunks, result.input_ids.tolist()) == (chunks, [expected])
    assert result.label_ids.tolist() == [[-100 if token == OUT else token for token in expected]]
    assert result.audio_in_ids[0, 1::3].tolist() == list(range(0, 2 * len(clips), 2))
    assert result.audio_out_ids[0, 1::3].tolist() == list(range(1, 2 * len(clips), 2))


def test_rewards_and_groups_survive_encoding():
    samples = [AudioSample([IN], None, [clip(500)], [CODES], reward=n / 2, group_id=n) for n in range(2)]
    result = collate_grpo([AudioGroup([sample]) for sample in samples], options())
    assert (result.reward.tolist(), result.reward.dtype, result.group_id.tolist()) == ([0, 0.5], torch.float32, [0, 1])


def test_each_audio_out_clip_knows_its_sample():
    samples = [AudioSample([1, *[OUT] * count], codes=[CODES] * count) for count in (2, 0, 1)]
    assert collate(samples, options()).audio_out_ids_start_group_loc.tolist() == [0, 0, 2]


@pytest.mark.parametrize("through", [False, True])
def test_inputs_are_untouched_so_a_tie_keeps_its_labels(through):
    sample = AudioSample(
        torch.tensor([1, OUT]), torch.tensor([1, OUT]), (), [torch.tensor(CODES)], [torch.tensor(CODES)]
    )
    before = copy.deepcopy(sample)
    result = collate_dpo([AudioGroup([sample, sample], [1, 1])], options(disable_audio_codes_transform=through))
    assert result.label_audio_ids[0].tolist() == ([1, 2] if through else [-100, 1, 2, EOS]) * 2
    for value in vars(result).values():
        if isinstance(value, torch.Tensor):
            value.fill_(7)
    assert repr(sample) == repr(before)


HEARD = {"waveforms": [clip(900)], "codes": [CODES]}
TRIPLETS, THROUGH = {"duplicate_audio_triplet": True}, {"disable_audio_codes_transform": True}


@pytest.mark.parametrize(
    ("samples", "changes", "message"),
    [
        ([AudioSample([IN, 81], **HEARD)], TRIPLETS, r"input_ids\[0\]: this placeholder is the first token"),
        ([AudioSample([80, IN], **HEARD)], TRIPLETS, "is the last token"),
        ([AudioSample([1, IN, OUT], None, [clip(0)], [CODES] * 2)], TRIPLETS, "touches another placeholder"),
        ([AudioSample([IN], None, [clip(900, [(0, 901)])], [CODES])], {"vad_cut": True}, r"cuts\[0\].*outside"),
        ([AudioSample([1])], {"chunk_size_seconds": 0}, "chunk_size_seconds: 0 is out of range"),
        ([AudioSample([1])], {"chunk_size_seconds": 30.5}, "at most 30"),
        ([AudioSample([1])], {"add_new_bos_eos_for_long_chunk": True}, "unknown key"),
        ([AudioSample([1])], {"audio_out_token_id": IN}, "its own id"),
        ([AudioSample([1], reward=1), AudioSample([1])], {}, r"samples\[1\]: it has no reward"),
        ([AudioSample([1]), AudioSample([1], group_id=0)], {}, r"samples\[0\]: it has no group_id"),
        ([AudioSample([1], [1]), AudioSample([1])], {}, "it has no label_ids"),
        ([AudioSample([1], [1, 2])], {}, "there are 2 for 1 input_ids"),
        ([AudioSample([1.5])], {}, r"samples\[0\]\.input_ids"),
        ([AudioSample([IN], codes=[CODES])], {}, "waveforms: there is none for audio-in placeholder 0"),
        ([AudioSample([IN, OUT], **HEARD)], {}, "codes: there is no matrix for placeholder 1"),
        ([AudioSample([OUT, OUT], codes=[CODES, [[1]]])], {}, r"codes\[1\]: it has 1 codebook, and"),
        ([AudioSample([OUT], [OUT], codes=[CODES])], THROUGH, "code_labels: there is no matrix"),
        ([AudioSample([OUT], [OUT], (), [CODES], [[[1], [2]]])], THROUGH, r"code_labels\[0\]: it has shape"),
        ([AudioSample([IN], None, [clip(200)], [CODES])], {"encoder_padding_method": "longest"}, "more than 200"),
        ([AudioSample([IN], None, [clip(2**40)], [CODES])], {}, "chunks is over the limit"),
    ],
)
def test_what_the_original_corrupts_or_crashes_on_is_refused(samples, changes, message):
    with pytest.raises(SeqvizError, match=message):
        collate(samples, options(**changes))


@pytest.mark.parametrize("scores", [[], [1, 2], [float("nan")]])
def test_dpo_needs_a_score_for_each_sample(scores):
    with pytest.raises(SeqvizError, match=r"groups\[0\]\.scores"):
        collate_dpo([AudioGroup([AudioSample([1])], scores)], options())


def test_a_repeat_equals_its_copies():
    codes = [CODES, {"codebooks": 2, "frames": 3}, CODES]
    sample = {
        "input_ids": [IN, OUT, OUT],
        "label_ids": [-100, OUT, -100],
        "waveforms": [{"seconds": 31}],
        "codes": codes,
    }
    other = {"input_ids": [5, OUT], "label_ids": [5, OUT], "codes": [CODES]}

    def packed(samples):
        return seqviz.pack({"layout": "audio", "options": IDS, "samples": [each | {"reward": 1} for each in samples]})

    assert packed([other, sample | {"repeat": 3}, other]).to_dict() == packed([other, *[sample] * 3, other]).to_dict()


def test_a_clip_without_chunks_and_a_tie_are_pointed_out():
    silent = as_batch([AudioSample([1, IN], None, [clip(0)], [CODES])], options())
    groups = [{"samples": [{"input_ids": [1]}, {"input_ids": [2]}], "scores": [1, 1]}]
    tied = seqviz.pack({"layout": "audio", "mode": "dpo", "options": IDS, "groups": groups})
    assert [finding.rule for finding in silent.findings + tied.findings] == ["audio-clip-dropped", "dpo-scores-tie"]
