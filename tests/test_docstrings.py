"""Every public function, class and documented method has a Google-style docstring whose example runs.

An example imports what it uses, and runs in an empty folder that holds `samples/`. To test one name:

    pytest "tests/test_docstrings.py::test_the_docstring_is_complete[seqviz.pack]"
"""

import doctest
import inspect
import re
from types import CodeType

import pytest

import seqviz
from tests.support import SAMPLES

# The methods that the manual describes. Add a method here when you add it there.
DOCUMENTED_METHODS = {
    "Batch": ["mask", "basis", "declared_mask", "to_dict", "tensors"],
    "Config": ["variant"],
    "Findings": ["passed", "to_dict"],
    "Mask": [
        "from_splits",
        "from_mask_mod",
        "from_block_mask",
        "from_dense",
        "allows",
        "count",
        "tile",
        "dense",
        "to_block_mask",
        "block_mask_tensors",
        "mask_mod_source",
    ],
    "Plan": ["to_dict", "assignment", "batch"],
    "Run": ["to_dict", "passed", "save", "job", "worst"],
    "Tokens": ["context", "text"],
    "Transcript": ["page"],
    "CollatedAudio": ["to_dict"],
    "PackedSequence": ["to", "to_cuda"],
    "Collated": ["outputs", "model_inputs"],
    "SealedPrompt": ["verify"],
    "TokenRowFile": ["rows", "changed_rows", "verify"],
    "TokenRows": ["from_pairs", "row_ids", "prompt_ids", "answer_ids", "geometry"],
}
# seqviz makes these for the user, so they describe their `Attributes:` and not their constructor's arguments.
RESULT_CLASSES = {
    "Batch",
    "Collated",
    "CollatedAudio",
    "Config",
    "Finding",
    "Findings",
    "InterleavedSequence",
    "Mask",
    "ModalityData",
    "NotRun",
    "PackedSequence",
    "PaddingOffsets",
    "Plan",
    "Run",
    "SealedPrompt",
    "SeqvizError",
    "TokenRowFile",
    "Tokens",
    "TrainingRow",
    "Transcript",
    "Unpadded",
}


def public_objects():
    """Each public function, class and documented method once, under the first name that it is exported by."""
    modules = [seqviz, *filter(inspect.ismodule, (getattr(seqviz, name) for name in seqviz.__all__))]
    found = {}
    for module in modules:
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.ismodule(value) or value in found.values():
                continue
            found[f"{module.__name__}.{name}"] = value
            for method in DOCUMENTED_METHODS.get(name, ()):
                found[f"{module.__name__}.{name}.{method}"] = getattr(value, method)
    return found


PUBLIC = public_objects()


def sections_of(docstring):
    """The indented text under each heading, such as `Args:`."""
    return dict(re.findall(r"^(\w+):\n((?:(?: +.*)?\n)*)", docstring + "\n", re.M))


def names_in(code):
    """The globals and attributes that some code uses, with those of the functions nested in it."""
    nested = [names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*nested)


def can_raise(function, owner=None, seen=None):
    """Whether it mentions `SeqvizError`, itself or through the functions and the `owner`'s methods that it names."""
    seen = set() if seen is None else seen
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not inspect.isfunction(function) or not function.__module__.startswith("seqviz") or function in seen:
        return False
    seen.add(function)
    names = sorted(names_in(function.__code__))
    if "SeqvizError" in names:
        return True
    methods = [vars(owner).get(name) for name in names] if owner else []
    functions = [function.__globals__.get(name) for name in names]
    return any(can_raise(method, owner, seen) for method in methods) or any(
        can_raise(called, None, seen) for called in functions
    )


def missing_parts(name, value):
    """What the docstring of a public object lacks."""
    sections = sections_of(inspect.cleandoc(value.__doc__ or ""))
    missing = []
    if ">>>" not in sections.get("Example", ""):
        missing.append("Example: with >>>")
    if inspect.isclass(value) and value.__name__ in RESULT_CLASSES:
        return missing if "Attributes" in sections else [*missing, "Attributes:"]

    signature = inspect.signature(value)
    described = re.findall(r"^    \**(\w+)(?: \(.*?\))?: *\S", sections.get("Args", ""), re.M)
    parameters = [parameter for parameter in signature.parameters if parameter != "self"]
    missing += [f"Args: {parameter}" for parameter in parameters if parameter not in described]
    missing += [f"Args: names {extra}, which is no parameter" for extra in described if extra not in parameters]

    if inspect.isclass(value):
        raises = any(can_raise(vars(value).get(method), value) for method in ("__init__", "__post_init__"))
    else:
        raises = can_raise(value, PUBLIC.get(name.rpartition(".")[0]))
        if signature.return_annotation not in (None, "None") and not sections.keys() & {"Returns", "Yields"}:
            missing.append("Returns:")
    if raises and "Raises" not in sections:
        missing.append("Raises:")
    return missing


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_is_complete(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "samples").symlink_to(SAMPLES)
    examples = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__ or "", {}, name, None, None)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    assert runner.run(examples, out=report.append).failed == 0, "".join(report)

    assert missing_parts(name, PUBLIC[name]) == []


def test_each_missing_part_is_named():
    def halve(number, rounding):
        """Halve a number.

        Args:
            number: What to halve.
            mode: How to round.
        """

    assert missing_parts("halve", halve) == [
        "Example: with >>>",
        "Args: rounding",
        "Args: names mode, which is no parameter",
        "Returns:",
    ]


def test_an_error_raised_by_a_helper_counts():
    assert can_raise(seqviz.Mask.allows, seqviz.Mask)
    assert not can_raise(seqviz.Mask.count, seqviz.Mask)
