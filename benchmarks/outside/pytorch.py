"""PyTorch's own fused ops on a CPU, against their formulas, computed in float32 and rounded once."""

import torch
from torch.nn import functional

from outside.records import Case, Package, for_torch, normal

package = Package("pytorch", for_torch)
EPS = 1e-5


def standardised(x):
    centred = x.float() - x.float().mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + EPS)


@package.kernel()
def attention(dtype):
    def reference(q, k, v):
        scores = q.float() @ k.float().mT / q.shape[-1] ** 0.5
        is_later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        return (scores.masked_fill(is_later, -torch.inf).softmax(-1) @ v.float()).to(q.dtype)

    args = normal(dtype, *[(2, 2, 40, 16)] * 3)
    return Case(lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True), reference, args)


@package.kernel(fault="it sums the gradients of weight and bias in bfloat16, so their error grows with the rows")
def layer_norm(dtype):
    return Case(
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias, EPS),
        lambda x, weight, bias: (standardised(x) * weight.float() + bias.float()).to(x.dtype),
        normal(dtype, (24, 100), 100, 100),
    )


@package.kernel()
def weight_norm(dtype):
    def reference(direction, length):
        wide = direction.float()
        return (wide * (length.float() / wide.square().sum(1, keepdim=True).sqrt())).to(direction.dtype)

    return Case(
        lambda direction, length: torch._weight_norm(direction, length), reference, normal(dtype, (24, 100), (24, 1))
    )


@package.kernel(fault="it ignores the strides of tensors that are sliced from wider ones")
def adamw(dtype):
    rate, first, second, decay, eps, step = 1e-3, 0.9, 0.999, 0.01, 1e-8, 10

    def kernel(weight, gradient, mean, square):
        settings = {"lr": rate, "beta1": first, "beta2": second, "weight_decay": decay, "eps": eps}
        state = [weight], [gradient], [mean], [square], [], [torch.tensor(float(step))]
        torch._fused_adamw_(*state, **settings, amsgrad=False, maximize=False)
        return weight

    def reference(weight, gradient, mean, square):
        new_mean = first * mean.float() + (1 - first) * gradient.float()
        new_square = second * square.float() + (1 - second) * gradient.float().square()
        update = new_mean / (1 - first**step) / ((new_square / (1 - second**step)).sqrt() + eps)
        mean.copy_(new_mean)
        square.copy_(new_square)
        return weight.copy_(weight.float() * (1 - rate * decay) - rate * update)

    weight, gradient, mean = (torch.randn(12, 50) for _ in range(3))
    return Case(kernel, reference, tuple(x.to(dtype) for x in (weight, gradient, mean / 4, torch.rand(12, 50) / 50)))


@package.kernel()
def cross_entropy(dtype):
    def reference(logits, targets):
        wide = logits.float()
        return (wide.logsumexp(-1) - wide.gather(1, targets[:, None])[:, 0]).mean().to(logits.dtype)

    args = *normal(dtype, (24, 100)), torch.randint(100, (24,))
    return Case(lambda logits, targets: functional.cross_entropy(logits, targets), reference, args)


@package.kernel()
def group_norm(dtype):
    def reference(x, weight, bias):
        groups = standardised(x.reshape(len(x), 2, -1)).reshape(x.shape)
        return (groups * weight.float()[:, None] + bias.float()[:, None]).to(x.dtype)

    args = normal(dtype, (4, 6, 40), 6, 6)
    return Case(lambda x, weight, bias: functional.group_norm(x, 2, weight, bias, EPS), reference, args)
