"""Who really reads whom in a model, from one backward pass for each token. It shares no code with the tracer."""

import numpy as np
import torch


def dependence(model, batch, embedding=None):
    """Bool [rows × N, rows × N]: whether the output at a token has any gradient at another's input embedding.

    Call a miniature as `with small.running(): dependence(small.model, small.inputs(batch))`.
    """
    embedded = []

    def as_leaf(module, args, output):
        embedded.append(output.detach().requires_grad_())
        return embedded[-1].clone()

    hook = (embedding or model.get_input_embeddings()).register_forward_hook(as_leaf)
    try:
        output = model(**{key: value for key, value in batch.items() if key != "labels"})
    finally:
        hook.remove()
    count = batch["input_ids"].numel()
    output = (output if torch.is_tensor(output) else output[0]).reshape(count, -1)
    weights = torch.randn(output.shape[1], generator=torch.Generator().manual_seed(0)).to(output)
    scores = output @ weights
    reads = [torch.autograd.grad(score, embedded[0], retain_graph=True)[0] for score in scores]
    return torch.stack(reads).reshape(count, count, -1).ne(0).any(-1).cpu().numpy()


def composed(masks):
    """The same for a stack of dense masks with a residual connection around each."""
    reach = np.eye(len(masks[0]), dtype=bool)
    for mask in masks:
        reach = reach | (np.asarray(mask, dtype=np.float32) @ reach > 0)
    return reach


def leaks(reads, document):
    """Whether a real token reads another document. `document` numbers each token's, and is -1 for padding."""
    document = np.asarray(document).ravel()
    real = document >= 0
    return bool((reads & (document[:, None] != document) & real[:, None] & real).any())
