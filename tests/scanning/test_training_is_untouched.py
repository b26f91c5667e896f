"""With the callback or `watch`, training makes the same calls and gives the same bits, and uploads no data."""

import contextlib
import json
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.utils.checkpoint

import seqviz
from seqviz import scanning
from tests.scanning.support import CROSSING, batches, found, packed
from tests.scanning.test_processes import torchrun
from tests.scanning.test_training import plain, sft, tiny_model, transformers, warnings  # noqa: F401

LEAK = "cross-document-leak"
CHECKPOINT = torch.utils.checkpoint.checkpoint


class BackwardInBackward(torch.autograd.Function):
    """The form of checkpointing that LLaMA-Factory, verl and Megatron have."""

    @staticmethod
    def forward(context, function, hidden):
        context.function, context.random_state = function, torch.get_rng_state()
        context.save_for_backward(hidden)
        return function(hidden)

    @staticmethod
    def backward(context, gradient):
        hidden = context.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad(), torch.random.fork_rng([]):
            torch.set_rng_state(context.random_state)
            output = context.function(hidden)
        torch.autograd.backward(output, gradient)
        return None, hidden.grad


def always_reentrant(function, *arguments, **_):
    """What unsloth puts in the place of `checkpoint`."""
    return torch.utils.checkpoint.CheckpointFunction.apply(function, True, *arguments)


CHECKPOINTING = {
    "none": None,
    "non-reentrant": partial(CHECKPOINT, use_reentrant=False),
    "reentrant": partial(CHECKPOINT, use_reentrant=True),
    "backward in backward": BackwardInBackward.apply,
    "patched": lambda *arguments: torch.utils.checkpoint.checkpoint(*arguments, use_reentrant=False),
}


@pytest.fixture(params=CHECKPOINTING)
def prepare(request, monkeypatch):
    """Gives a function that turns on one kind of checkpointing in a model, and counts the calls of its modules."""
    if request.param == "patched":
        monkeypatch.setattr(torch.utils.checkpoint, "checkpoint", always_reentrant)

    def prepare(model):
        if function := CHECKPOINTING[request.param]:
            model._set_gradient_checkpointing(True, function)
        calls = Counter()
        for name in ("model.embed_tokens", "model.layers.0.self_attn"):
            model.get_submodule(name).register_forward_pre_hook(lambda *_, name=name: calls.update([name]))
        return calls

    return prepare


def hide_boundaries(model):
    """A fault in the model's own code, which no batch can show."""
    model.model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"position_ids": None}), with_kwargs=True
    )


def weights(model):
    return [weight.tolist() for weight in model.parameters()]


def test_a_trainer_makes_the_same_calls_and_ends_with_the_same_weights(tmp_path, prepare):
    def train(*callbacks):
        trainer = sft(tmp_path, callbacks)
        trainer.args.gradient_checkpointing = False  # it would replace the function under test
        calls = prepare(trainer.model)
        hide_boundaries(trainer.model)
        trainer.train()
        norms = [entry["grad_norm"] for entry in trainer.state.log_history[:4]]
        return norms, calls, weights(trainer.model), torch.get_rng_state().tolist()

    callback = seqviz.ScanCallback(every=1)
    watched = train(callback)
    assert watched == train() and watched[1]["model.embed_tokens"] == 4 * 2
    assert found(callback.run) == {LEAK: (1, 0), "positions-not-reset": (1, 0)}
    assert callback.run.worst(LEAK).num_layers == 1
    assert "paths outside attention" in {gap["rule"] for gap in callback.run.to_dict()["not_run"]}


def test_a_loop_makes_the_same_calls_and_ends_with_the_same_weights(prepare):
    def train(wrap):
        model = tiny_model().train()
        calls, optimizer, norms = prepare(model), torch.optim.AdamW(model.parameters()), []
        hide_boundaries(model)
        # The first batch has one document, which can show no leak.
        for batch in (loader := wrap([packed(9, lengths=[9]), *batches(3)], model)):
            labels = batch.pop("labels")
            model(**{key: tensor.clone() for key, tensor in batch.items()}, labels=labels).loss.backward()
            norms.append(float(torch.nn.utils.clip_grad_norm_(model.parameters(), 1)))
            optimizer.step()
            optimizer.zero_grad()
        return loader, norms, calls, weights(model), torch.get_rng_state().tolist()

    watched, *results = train(lambda loader, model: seqviz.watch(loader, model=model, every=1))
    assert results == list(train(lambda loader, model: loader)[1:])
    summary = watched.run.to_dict()
    assert found(summary) == {LEAK: (1, 1)} and summary["mask_basis"] == {"assumed": 2, "measured": 2}
    assert summary["loss_share"] == seqviz.scan([packed(9, lengths=[9]), *batches(3)]).to_dict()["loss_share"]


def test_a_leak_that_only_the_model_shows_stops_a_loop_before_its_next_batch():
    model, steps = tiny_model(), 0
    hide_boundaries(model)
    with pytest.raises(seqviz.SeqvizError, match=rf"Step 0: \[{LEAK}\]"):
        for batch in seqviz.watch(batches(3), model=model, stop_on_error=True):
            model(**batch)
            steps += 1
    assert steps == 1


@pytest.mark.slow
def test_a_compiled_trainer_is_the_same_and_says_that_it_was_not_observed(tmp_path):
    def train(callback):
        torch.compiler.reset()
        trainer = plain(tmp_path, callback, {}, torch_compile=True, torch_compile_backend="eager", max_steps=1)
        trainer.train()
        return weights(trainer.model)

    callback = seqviz.ScanCallback()
    with mock.patch.dict("os.environ"):  # the trainer sets accelerate's variables for good
        assert train(callback) == train(transformers.TrainerCallback())
    assert "not observed at step 0: it runs under `torch.compile`" in str(callback.run)
    assert callback.run.to_dict()["mask_basis"] == {"assumed": 1}


@pytest.mark.slow
def test_two_ranks_train_unchanged_and_are_observed(tmp_path):
    done = torchrun("-m", "tests.scanning.two_ranks", tmp_path)
    assert done.returncode == 0, done.stderr
    for wrapper in ("ddp", "fsdp2", "fsdp2 on one rank", "split"):
        for rank in range(2):
            without, watched = json.loads((tmp_path / f"{wrapper} {rank}.json").read_text(encoding="utf-8"))
            assert without == watched
    assert "activations are split over ranks" in str(scanning.load(tmp_path / "split"))
    for wrapper in ("ddp", "fsdp2"):
        summary = scanning.load(tmp_path / wrapper).to_dict()
        assert summary["complete"] and summary["mask_basis"]["measured"] == 2 and found(summary) == {LEAK: (2, 0)}


@contextlib.contextmanager
def uploads():
    """The files that the hub's own client would commit. Nothing reaches a network."""
    import huggingface_hub

    paths = []

    def upload_folder(api, *, folder_path, ignore_patterns=None, path_in_repo="", **_):
        names = [path.relative_to(folder_path).as_posix() for path in Path(folder_path).rglob("*") if path.is_file()]
        kept = huggingface_hub.utils.filter_repo_objects(names, ignore_patterns=ignore_patterns)
        paths.extend(Path(folder_path) / name for name in kept)
        return mock.Mock()

    with (
        mock.patch.object(huggingface_hub.HfApi, "upload_folder", upload_folder),
        mock.patch.object(huggingface_hub.HfApi, "create_repo", return_value=mock.Mock(repo_id="user/model")),
    ):
        yield paths


@pytest.mark.parametrize("output", [None, "scan"])
def test_pushing_to_the_hub_uploads_no_training_data(tmp_path, warnings, output):  # noqa: F811
    callback = seqviz.ScanCallback(every=1, output=output and tmp_path / output)
    pushing = {"push_to_hub": True, "hub_strategy": "all_checkpoints", "save_strategy": "steps", "save_steps": 2}
    with uploads() as uploaded:
        trainer = plain(tmp_path, callback, {1: CROSSING}, **pushing)
        trainer.train()
        trainer.push_to_hub()
    saved = set((tmp_path / (output or "_seqviz")).iterdir())
    assert tmp_path / "model.safetensors" in uploaded and any(path.suffix == ".safetensors" for path in saved)
    is_warned = any("`push_to_hub` uploads it" in line for line in warnings)
    if output:
        assert is_warned and saved <= set(uploaded)
    else:
        message = callback.run.to_dict()["findings"][0]["message"].encode()
        assert not is_warned and not saved & set(uploaded)
        assert not any(message in path.read_bytes() for path in uploaded)


def test_a_run_under_the_folders_former_name_is_pointed_out(tmp_path, warnings):  # noqa: F811
    seqviz.scan(batches(1)).save(tmp_path / "seqviz")
    plain(tmp_path, seqviz.ScanCallback(trace=False), {}, max_steps=1).train()
    assert sum(f"{tmp_path / 'seqviz'} holds training data" in line for line in warnings) == 1
