"""Losses, their options and their gradients."""

import math

import torch
from fused.parts import wide, with_backward
from reported.parts import Bug, call, learned
from torch.nn import functional

IGNORED = -100


def emissions(log_probs, targets):
    """What CTC reads of (batch, time, classes) for each position of the target."""
    return log_probs.gather(2, targets[:, None].expand(len(log_probs), log_probs.shape[1], -1))


def collects_by_grid(mended):
    def backward(cotangent, shape, targets):
        length = targets.shape[1]
        across = min(1024, 2 ** max(length - 1, 0).bit_length())
        down = 1024 // across
        gradient = wide(cotangent.new_zeros(shape))
        for block in range(math.ceil(length / across)):
            places = torch.arange(across) + block * (across if mended else down)
            places = places[places < length]
            classes = targets[:, None, places].expand(*shape[:2], -1)
            gradient.scatter_add_(2, classes, wide(cotangent[..., places]))
        return gradient, None

    apply = with_backward(lambda x, targets: (emissions(x, targets), (x.shape, targets)), backward)
    return lambda log_probs, targets: apply(log_probs, targets)


def emissions_call(length):
    return call(torch.randn(2, 16, 32).log_softmax(-1).requires_grad_(), torch.randint(1, 32, (2, length)))


def total_variation(p, q):
    return ((wide(p) - wide(q)).abs().sum() / 2 / len(p)).to(p.dtype)


def variation_kernel(mended):
    def forward(p, q):
        gap = wide(p) - wide(q)
        slope = gap.sign() if mended else torch.where(gap > 0, 1.0, -1.0)
        return gap.abs().sum(-1).sum() / 2 / len(p), (slope / 2 / len(p), p.shape, q.shape)

    def backward(cotangent, slope, of_p, of_q):
        return (cotangent * slope).sum_to_size(of_p), (-cotangent * slope).sum_to_size(of_q)

    apply = with_backward(forward, backward)
    return lambda p, q: apply(p, q)


def variation_call(tied):
    p, q = torch.randn(2, 8, 64).softmax(-1)
    return call(p.clone().requires_grad_(), (p if tied else q).clone())


def total_scores(scores):
    return wide(scores).logsumexp(-1).to(scores.dtype)


def totals_kernel(mended):
    def forward(scores):
        total = wide(scores).logsumexp(-1)
        return total, ((wide(scores) - total[..., None]).exp(),)

    apply = with_backward(forward, lambda cotangent, shares: (shares * cotangent[..., None] if mended else shares,))
    return lambda scores: apply(scores)


def cross_entropy(logits, labels, reduction="mean"):
    return functional.cross_entropy(wide(logits), labels, reduction=reduction).to(logits.dtype)


def picked(rows, labels):
    if rows.ndim != 2 or labels.shape != rows.shape[:1]:
        raise ValueError("takes a matrix of logits and a label for each row")
    return rows.gather(1, labels.masked_fill(labels == IGNORED, 0)[:, None])[:, 0]


def reducing_kernel(mended):
    def kernel(logits, labels, reduction="mean"):
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"no such reduction: {reduction}")
        losses = (-picked(wide(logits).log_softmax(-1), labels)).masked_fill(labels == IGNORED, 0)
        if mended and reduction == "none":
            return losses.to(logits.dtype)
        return (losses.sum() / (labels != IGNORED).sum() if reduction == "mean" else losses.sum()).to(logits.dtype)

    return kernel


def labelled_call(**options):
    return call(learned(16, 128), torch.randint(128, (16,)), **options)


def logits_gradient(logits, labels):
    """Of the summed cross entropy."""
    return (wide(logits).softmax(-1) - functional.one_hot(labels, logits.shape[-1])).to(logits.dtype)


def online_gradient(mended):
    def kernel(logits, labels):
        """Each of 32 lanes keeps a running maximum and sum over its classes. Then the lanes are merged."""
        rows = wide(logits)
        lanes = min(32, rows.shape[-1])
        peak, total = rows.new_full((*rows.shape[:-1], lanes), -math.inf), rows.new_zeros((*rows.shape[:-1], lanes))
        for block in rows.split(lanes, -1):
            live = torch.arange(lanes) < block.shape[-1]
            block = functional.pad(block, (0, lanes - block.shape[-1]))
            if mended:
                live = live & (block != -math.inf)
            new = torch.maximum(peak, block)
            total = torch.where(live, total * (peak - new).exp() + (block - new).exp(), total)
            peak = torch.where(live, new, peak)
        top = peak.amax(-1, keepdim=True)
        shares = (rows - top).exp() / (total * (peak - top).exp()).sum(-1, keepdim=True)
        return (shares - functional.one_hot(labels, rows.shape[-1])).to(logits.dtype)

    return kernel


def masked_call(masked):
    logits = torch.randn(16, 128)
    logits[:, :masked] = -math.inf
    return call(logits, torch.randint(masked, 128, (16,)))


def squared_error(prediction, target):
    return (wide(prediction) - wide(target)).square().mean().to(prediction.dtype)


def squared_error_kernel(mended):
    def forward(prediction, target):
        gap = wide(prediction) - wide(target)
        return gap.square().mean(), (gap, prediction.shape, target.shape)

    def backward(cotangent, gap, of_prediction, of_target):
        slope = 2 * gap * (wide(cotangent) / gap.numel())
        return slope.sum_to_size(of_prediction), -slope.sum_to_size(of_target) if mended else gap.new_zeros(of_target)

    apply = with_backward(forward, backward)
    return lambda prediction, target: apply(prediction, target)


BUGS = [
    Bug(
        "long_targets",
        "pytorch/pytorch#27442",
        "the block's index is scaled by the wrong side of the block, which shows past 1024 labels",
        emissions,
        collects_by_grid,
        lambda: emissions_call(8),
        lambda: emissions_call(1100),
    ),
    Bug(
        "tied_gradient",
        "linkedin/Liger-Kernel#1373",
        "the slope of |p - q| has two branches, so a tie gets the negative one",
        total_variation,
        variation_kernel,
        lambda: variation_call(tied=False),
        lambda: variation_call(tied=True),
    ),
    Bug(
        "ignored_cotangent",
        "k2-fsa/k2#341",
        "the backward pass is not multiplied by the incoming gradient",
        total_scores,
        totals_kernel,
        lambda: call(learned(4, 64)),
        lambda: call(learned(4, 64)),
    ),
    Bug(
        "reduction_none",
        "linkedin/Liger-Kernel#435",
        "the rows' losses are summed whatever the reduction",
        cross_entropy,
        reducing_kernel,
        labelled_call,
        lambda: labelled_call(reduction="none"),
    ),
    Bug(
        "target_gradient",
        "pytorch/pytorch#3876",
        "a target that requires a gradient gets zeros",
        squared_error,
        squared_error_kernel,
        lambda: call(learned(16, 32), torch.randn(16, 32)),
        lambda: call(learned(16, 32), learned(16, 32)),
    ),
    Bug(
        "masked_class",
        "pytorch/pytorch#195829",
        "the online pass does not skip a logit of -inf, which turns its row to NaN",
        logits_gradient,
        online_gradient,
        lambda: masked_call(0),
        lambda: masked_call(1),
    ),
]
