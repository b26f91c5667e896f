import json

import pytest

import seqviz
from seqviz import SeqvizError
from seqviz.core import limits
from seqviz.formats.numbers import format_numbers, read_numbers
from seqviz.systems.cosmos.importers.explaining import origin_lines, origin_notes
from seqviz.systems.cosmos.importers.imported import with_rows
from tests.systems.cosmos.importers.support import FILES, generated, opened, origins, together

ACTIONS = {"action_chunk_size": 60, "fps": 10, "image_size": 480}


def sample(**request):
    return opened({"model_mode": "text2video"} | request).config.spec.samples[0]


@pytest.mark.parametrize(
    ("mode", "keys", "tokens", "noisy"),
    [
        ("text2image", {}, 900, 900),
        ("image2image", {}, 512, 256),
        ("text2video", {"resolution": "256"}, 2_880, 2_880),
        ("text2video", {"resolution": 480}, 18_720, 18_720),
        ("text2video", {}, 44_160, 44_160),
        ("text2video", {"enable_sound": True}, 44_356, 44_356),
        ("image2video", {}, 44_160, 47 * 920),
        ("video2video", {}, 44_160, 46 * 920),
        ("audio_image2video", {}, 44_356, 47 * 920),
        ("forward_dynamics", ACTIONS, 6_300, 15 * 390),
        ("inverse_dynamics", ACTIONS, 6_300, 60),
        ("policy", {"fps": 5, "image_size": 480}, 1_971, 4 * 391 + 16),
        ("wam", {"fps": 5, "image_size": 480}, 1_971, 4 * 391 + 16),
        ("forward_dynamics", {}, 5 * 60 + 16, 4 * 60),
        ("video2video", {"condition_frame_indexes_vision": [0, 1, 47]}, 44_160, 45 * 920),
        ("image2video", {"condition_frame_indexes_vision": []}, 44_160, 44_160),
    ],
)
def test_each_mode_packs_its_published_workload(mode, keys, tokens, noisy):
    batch = opened({"model_mode": mode, "prompt": "A kite."} | keys)
    assert generated(batch) == tokens
    assert sum(len(t) for name, t in batch.tensors().items() if name.endswith("mse_loss_indexes")) == noisy
    assert [finding for finding in batch.findings if finding.severity != "note"] == []


@pytest.mark.parametrize(("asked", "frames"), [(1, 1), (2, 5), (5, 5), (120, 121), (190, 193)])
def test_frames_round_up(asked, frames):
    assert sample(num_frames=asked).vision.pixels[0] == frames


@pytest.mark.parametrize(
    ("resolution", "aspect", "height", "width"),
    [
        ("720", "9,16", 1280, 720),
        ("480p", "3:4", 736, 544),
        (704.0, [16, 9], 704, 1280),
        ("768P", "4, 3", 880, 1184),
        (256, "1x1", 256, 256),
    ],
)
def test_sizes(resolution, aspect, height, width):
    assert sample(resolution=resolution, aspect_ratio=aspect).vision.pixels[1:] == (height, width)


def test_a_request_is_the_config_that_a_user_would_write():
    written = {
        "text": "A kite rises over the dunes.",
        "vision": {"pixels": [25, 256, 320], "fps": 12, "condition_frames": [0]},
        "sound": {"frames": 52, "fps": 25},
    }
    expected = seqviz.pack({"preset": "cosmos3-nano", "samples": [written]}).to_dict()
    batch = seqviz.pack(FILES / "request.json")
    assert batch.to_dict() == expected
    assert batch.config.source.data == batch.config.data
    assert opened(batch.config.source.text).to_dict() == expected
    assert seqviz.pack(seqviz.read_config(FILES / "request.json")).to_dict() == expected
    assert seqviz.pack(json.loads((FILES / "request.json").read_text())).to_dict() == expected


def test_each_value_says_where_it_came_from():
    sources = origins(opened({"model_mode": "policy", "prompt": "Go.", "fps": 5}, "r.json"))
    assert sources["vision fps"] == sources["caption"] == "file r.json"
    assert sources["action steps"] == sources["vision condition frames"] == "mode default"
    assert sources["vision height"] == sources["vision width"] == "assumption"
    assert sources["options.latent_patch_size"] == "preset cosmos3-nano"
    assert origins(opened({"model_mode": "image2image"}))["source width"] == "assumption"


def test_a_plain_config_has_no_origins():
    batch = opened({"samples": [{"text": 3}]})
    assert (origin_lines(batch), origin_notes(batch)) == ([], [])


@pytest.mark.parametrize("prompt", ["2024", "nUll", "1e4", "${HOME}", '{"a": [1]}', "a: b\n# c\n", " x\t", "é😀\x85"])
def test_a_prompt_is_kept_to_the_letter(prompt):
    batch = opened({"model_mode": "text2image", "prompt": prompt})
    assert opened(batch.config.source.text).config.spec.samples[0].text.caption == prompt


def test_half_an_emoji_is_replaced():
    batch = opened(r'{"model_mode": "text2image", "prompt": "\ud83d\ude00 \\ud83d \ud83d"}')
    assert batch.config.spec.samples[0].text.caption == "😀 \\ud83d \ufffd"


def test_a_path_in_a_request_is_not_opened(tmp_path):
    (tmp_path / "prompt.txt").write_text("one two three")
    batch = opened({"model_mode": "text2image", "prompt_path": str(tmp_path / "prompt.txt")})
    assert batch.config.spec.samples[0].text.length == 64
    assert origins(batch)["caption"] == "assumption"


def test_a_misspelt_key_is_pointed_out():
    batch = opened({"model_mode": "text2video", "num_frame": 9, "seed": 1, "num_steps": 30})
    assert origin_notes(batch) == ["`num_frame` is not read. Did you mean `num_frames`?"]


def test_a_requests_problems_come_together_with_their_lines():
    with pytest.raises(SeqvizError) as error:
        opened('{\n"model_mode": "txt2video",\n"resolution": 1080,\n"aspect_ratio": "21,9",\n"fps": 0\n}', "r.json")
    starts = ["2: model_mode: ", "3: resolution: ", "4: aspect_ratio: ", "5: fps: "]
    assert all(p.startswith(f"r.json: line {start}") for p, start in zip(error.value.problems, starts, strict=True))
    assert "`text2video`" in error.value.problems[0]


def test_a_request_without_its_mode_is_told_so():
    with pytest.raises(SeqvizError, match="model_mode: this key is missing"):
        opened({"prompt": "A kite.", "num_frames": 9})


def test_rows_are_packed_together_or_picked():
    lines = (FILES / "requests.jsonl").read_text(encoding="utf-8").splitlines()
    alone = [opened(line).layout.length for line in lines]
    assert seqviz.pack(FILES / "requests.jsonl").layout.document_lens.tolist() == alone
    assert seqviz.pack(FILES / "requests.jsonl", rows=[2, 0]).layout.document_lens.tolist() == [alone[2], alone[0]]
    assert opened(f"[{','.join(lines)}]").layout.document_lens.tolist() == alone


@pytest.mark.parametrize(("rows", "message"), [([3], "no request 3"), ([], "no request is picked"), ([-1], "0 to 2")])
def test_rows_must_exist(rows, message):
    with pytest.raises(SeqvizError, match=message):
        seqviz.pack(FILES / "requests.jsonl", rows=rows)


def test_rows_that_are_left_out_get_a_warning(monkeypatch):
    monkeypatch.setattr(limits, "PACKED_ROWS", 2)
    batch = seqviz.pack(FILES / "requests.jsonl")
    assert (batch.layout.sample_count, batch.findings[-1].rule) == (2, "rows-left-out")
    assert "rows-left-out" not in [finding.rule for finding in with_rows(batch, [2]).findings]
    with pytest.raises(SeqvizError, match="limit of 2 rows"):
        with_rows(batch, [0, 1, 2])


def test_row_numbers_as_text():
    assert list(read_numbers(" 0 - 2, 7 9,")) == [0, 1, 2, 7, 9]
    assert format_numbers([0, 1, 2, 7, 9]) == "0-2, 7, 9"
    for text in ("", "3-1", "one", "1-2-3"):
        with pytest.raises(SeqvizError, match="not a row"):
            list(read_numbers(text))
    with pytest.raises(SeqvizError, match="no request 3"):
        with_rows(together("requests.jsonl")[0], read_numbers("0-999999999"))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"model_mode": "policy", "fps": "fast"}', "r.jsonl: line 3: fps: 'fast' is not a number"),
        ('{"model_mode": "policy" "fps": 5}', "r.jsonl: line 3, column 25: this is not valid JSON"),
        ('{"model_mode": "policy", "fps": 5, "fps": 6}', "r.jsonl: line 3: the key `fps` is a duplicate"),
    ],
)
def test_a_bad_row_is_named_by_its_line(row, message):
    with pytest.raises(SeqvizError, match=message):
        opened(f'{{"model_mode": "policy"}}\n\n{row}\n', "r.jsonl")


def test_other_json_lines_are_sent_to_plan():
    with pytest.raises(SeqvizError, match="seqviz plan"):
        opened('{"length": 5}\n{"length": 6}\n')


def test_a_dataset_opens_as_its_first_clips():
    batch = seqviz.pack(FILES / "dataset.jsonl")
    shapes = [sample.vision.pixels for sample in batch.config.spec.samples]
    assert shapes == [(17, 192, 320), (9, 192, 320), (5, 256, 256)]
    assert "Plan" in batch.description
    assert origins(batch)["vision fps"] == "assumption"


def test_a_long_dataset_is_read_only_at_its_start_and_fills_one_pack(monkeypatch):
    monkeypatch.setattr(limits, "IMPORTED_BYTES", 3_000)
    row = json.dumps({"width": 832, "height": 480, "t2w_windows": [{"start_frame": 0, "end_frame": 188}]})
    batch = opened(f"{row}\n" * 100 + "damaged")
    assert generated(batch) == 3 * 18_720
    assert f"of the first {3_000 // (len(row) + 1)} " in batch.description
