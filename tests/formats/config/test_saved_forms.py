"""However a file was saved or typed, it reads like the clean one, or the message names the cause."""

import codecs
import re

import pytest

from tests.formats.config.support import CLEAN, each_syntax, line_of, problems
from tests.systems.cosmos.importers.support import FILES, opened

ENCODINGS = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16 and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: ("\n\n" + text.replace("\n", "  \n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "a markdown fence": lambda text: f"```yaml\n{text}```\n".encode(),
    "ctrl-z": lambda text: text.encode() + b"\x1a",
    "a comment first": lambda text: f"# From the wiki\n{text}".encode(),
}
each_encoding = pytest.mark.parametrize("save", ENCODINGS.values(), ids=ENCODINGS)


def settings_in_force(config):
    """A spec has the layout as it was written, which is empty if the config relies on the default."""
    return config.spec.model_copy(update={"layout": config.layout})


def reads_as_clean(content, name="f"):
    return settings_in_force(opened(content, name).config) == settings_in_force(opened(CLEAN["yaml"]).config)


def test_the_clean_config_has_the_values_written():
    spec = opened(CLEAN["yaml"]).config.spec
    assert (spec.name, spec.options.unified_3d_mrope_temporal_modality_margin) == ("Café", 10_000)
    assert (spec.samples[0].text.caption, spec.samples[0].vision.fps) == ("Stir, then pour # slowly // twice,]", 24)


@each_syntax
@each_encoding
def test_encodings_and_line_ends(syntax, save):
    assert reads_as_clean(save(CLEAN[syntax]))


@each_encoding
def test_imported_files_too(save):
    for path in FILES.iterdir():
        text = path.read_text(encoding="utf-8")
        assert opened(save(text)).config.data == opened(text).config.data


@each_syntax
@pytest.mark.parametrize("name", ["a.json", "a.yaml", "a.toml", "a.pt", "a.txt", "a"])
def test_the_extension_does_not_matter(syntax, name):
    assert reads_as_clean(CLEAN[syntax], name)


@each_syntax
@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("24", '"24"'),
        ("24", '" 24 "'),
        ("24", "24.0"),
        ("10000", "1e4"),
        ("10000", "1.0E+4"),
        ("10000", '"1e4"'),
        ("10000", '"10_000"'),
        ("[2, 4, 4]", '[2.0, "4", 4e0]'),
        ("[0]", '["0"]'),
        ("[0]", "[0,]"),
        ("true", '"True"'),
        ("true", '"YES"'),
        ("true", "1"),
    ],
)
def test_values_as_people_type_them(syntax, clean, typed):
    assert reads_as_clean(CLEAN[syntax].replace(clean, typed))


@each_syntax
def test_letter_case_in_values(syntax):
    assert reads_as_clean(re.sub(r"unified_3d_mrope\b", "Unified_3D_MRoPE", CLEAN[syntax]))


@pytest.mark.parametrize(
    ("syntax", "clean", "typed"),
    [
        ("json", '"fps": 24,', '"fps": 24, // per second'),
        ("json", '"fps": 24,', '/* "fps": 30,\n */ "fps": 24, # per second'),
        ("json", "{\n", "// Mine\n{\n"),
        ("json", "  }]", "  }, /* more */ ],"),
        ("json", "  ", "\t"),
        ("json", "true", "True"),
        ("json", '"name"', '"attention": null, "model": {}, "preset": "", "variants": null, "name"'),
        ("json", '"text"', '"action": null, "repeat": null, "timestep": "", "text"'),
        ("yaml", "name:", "---\nattention:\nmodel:\npreset:\nvariants:\nlayout:\nname:"),
        ("yaml", "    vision:", "    action:\n    sound: ~\n    repeat:\n    vision:"),
        ("yaml", "name:", "layout: COSMOS\nversion: '1'\nname:"),
        ("yaml", "true", "TRUE"),
        ("yaml", "true", "on"),
        ("yaml", "10000", "10_000"),
        ("yaml", "24", "024"),
        ("yaml", "[2, 4, 4]", "!!python/tuple [2, 4, 4]"),
        ("yaml", "      fps: 24", "      <<: {fps: 24, latent: [9, 9, 9]}"),
        ("toml", "[options]", 'preset = ""\n[attention]\n[options] # mine'),
    ],
)
def test_forms_of_one_syntax(syntax, clean, typed):
    assert reads_as_clean(CLEAN[syntax].replace(clean, typed, 1))


@each_syntax
def test_no_break_spaces_from_a_web_page(syntax):
    assert reads_as_clean(re.sub(r"(?m)^ +|(?<=[:=]) ", lambda match: "\xa0" * len(match[0]), CLEAN[syntax]))
    assert opened(CLEAN[syntax].replace("Stir, ", "Stir,\xa0")).config.spec.samples[0].text.caption[5] == "\xa0"


def test_a_printed_python_dict():
    assert reads_as_clean(repr(opened(CLEAN["json"]).config.data | {"preset": None}))


@each_syntax
def test_a_duplicate_key_is_refused_with_its_line(syntax):
    (line,) = re.findall(r'.*\bfps"?[: ].*\n', CLEAN[syntax])
    text = CLEAN[syntax].replace(line, line + line.replace("24", "30"))
    (problem,) = problems(text)
    assert problem.startswith(f"f: line {line_of(text, '30')}")
    assert "duplicate" in problem


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('samples: [{text: "12"}]', "could be a length or a caption"),
        ('samples: [{text: 1, repeat: "1,000"}]', "no thousands separator"),
        ("samples: [{text: 1, repeat: 2.5}]", "a whole number"),
        ("samples: [{text: 1, repeat: true}]", "true is not a number"),
        ("samples: [{text: 1, timestep: .nan}]", "finite"),
        ("samples:\n\t- text: 1", "not tabs"),
        ("samples:\n  - text: Note: this", "put quotes around"),
        ("samples: [{text: 1}]\n---\nsamples: [{text: 2}]", "2 YAML documents"),
        ("samples: [*nothing]", "refers to nothing"),
        ('{"samples": [{"text": 1}\n{"text": 2}]}', "line 2, column 1: this is not valid JSON"),
        ('{"samples": [{"text": 1}]', "not valid JSON"),
        ("[[samples]]\ntext = hello", "line 2, column 8: this is not valid TOML"),
        ("", "empty"),
        ("# nothing yet\n", "empty"),
        ("just words", "not a map of keys"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR", "not a text file"),
        (codecs.BOM_UTF16_LE + b"a\x00b", "damaged"),
    ],
)
def test_what_cannot_be_read_names_its_cause(content, cause):
    (problem,) = problems(content)
    assert problem.startswith("f: ")
    assert cause in problem


def test_a_yaml_tag_runs_nothing(tmp_path):
    assert "text" in problems(f"samples:\n- text: !!python/object/apply:os.mkdir ['{tmp_path}/made']")[0]
    assert list(tmp_path.iterdir()) == []
