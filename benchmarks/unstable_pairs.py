"""Unstable functions from ML and scientific code, each with a stable twin. `unstable_functions.py` runs them.

A line is marked guilty if a person who mends the function would have to change it.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy import special
from torch.nn import functional

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
PAIRS = []


def pair(twin, example, **options):
    def register(unstable):
        PAIRS.append((unstable, twin, example, options))
        return unstable

    return register


def tensors(dtype, *shapes):
    return lambda: tuple(torch.randn(shape).to(dtype).requires_grad_() for shape in shapes)


def arrays(dtype, *shapes, positive=False):
    def example():
        drawn = (torch.randn(shape, dtype=torch.float64).numpy() for shape in shapes)
        return tuple((np.exp(x / 2) if positive else x).astype(dtype) for x in drawn)

    return example


def jax_arrays(dtype, *shapes):
    return lambda: tuple(jnp.asarray(x, dtype) for x in arrays(np.float32, *shapes)())


@pair(lambda chosen, rejected: -functional.logsigmoid(chosen - rejected).mean(), tensors(BF16, 64, 64))
def preference_loss(chosen, rejected):
    margin = chosen - rejected
    probability = torch.sigmoid(margin)  # guilty
    losses = -torch.log(probability)  # guilty
    return losses.mean()


def with_labels():
    return *tensors(F32, 256)(), (torch.rand(256) < 0.5).float()


@pair(functional.binary_cross_entropy_with_logits, with_labels)
def binary_cross_entropy(logits, labels):
    p = torch.sigmoid(logits)  # guilty
    positive = labels * torch.log(p)  # guilty
    negative = (1 - labels) * torch.log(1 - p)  # guilty
    return -(positive + negative).mean()


def with_classes():
    return *tensors(F32, (32, 50))(), torch.randint(50, (32,))


@pair(functional.cross_entropy, with_classes)
def cross_entropy(logits, targets):
    probabilities = logits.softmax(-1)  # guilty
    picked = probabilities.gather(1, targets[:, None])
    losses = -picked.log()  # guilty
    return losses.mean()


@pair(lambda scores, values: scores.softmax(-1) @ values, tensors(F16, (16, 40), (40, 8)), vary="scores")
def attention_weights(scores, values):
    weights = scores.exp()  # guilty
    total = weights.sum(-1, keepdim=True)
    weights = weights / total
    return weights @ values


def stable_contrastive_loss(a, b):
    similarity = a @ b.T / 8
    return (similarity.logsumexp(-1) - similarity.diagonal()).mean()


@pair(stable_contrastive_loss, tensors(F32, (24, 16), (24, 16)))
def contrastive_loss(a, b):
    similarity = a @ b.T / 8
    weights = torch.exp(similarity)  # guilty
    normaliser = weights.sum(-1).log()  # guilty
    return (normaliser - similarity.diagonal()).mean()


@pair(lambda x: functional.layer_norm(x, x.shape[-1:]), tensors(F32, (16, 64)))
def one_pass_layer_norm(x):
    mean = x.mean(-1, keepdim=True)  # guilty
    mean_square = (x * x).mean(-1, keepdim=True)  # guilty
    variance = mean_square - mean * mean  # guilty
    scale = torch.rsqrt(variance + 1e-5)
    centred = x - mean
    return centred * scale


def stable_rms_norm(x):
    return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


@pair(stable_rms_norm, tensors(F16, (16, 64)))
def rms_norm_in_float16(x):
    squares = x * x  # guilty
    mean_square = squares.mean(-1, keepdim=True)
    scale = torch.rsqrt(mean_square + 1e-5)
    return x * scale


@pair(lambda x: x * torch.tanh(functional.softplus(x)), tensors(F32, 256))
def mish(x):
    grown = torch.exp(x)  # guilty
    soft = torch.log(1 + grown)  # guilty
    gate = torch.tanh(soft)
    return x * gate


@pair(lambda x: torch.where(x > 0, x, torch.expm1(x.clamp(max=0))), tensors(F32, 256))
def elu(x):
    negative = torch.expm1(x)  # guilty
    is_positive = x > 0
    return torch.where(is_positive, x, negative)


def stable_squashed_log_density(action):
    return (2 * (math.log(2) - action - functional.softplus(-2 * action))).sum(-1)


def with_large_actions():
    return ((torch.rand(32, 6) * 3 + 0.5).requires_grad_(),)


# Near 0 the twin cancels too, so both get actions from 0.5 on.
@pair(stable_squashed_log_density, with_large_actions, ranges={"action": (0.5, 1e9)})
def squashed_log_density(action):
    squashed = torch.tanh(action)  # guilty
    slope = 1 - squashed * squashed  # guilty
    logs = torch.log(slope)
    return logs.sum(-1)


@pair(lambda a, b: (a[:, None] - b).square().sum(-1), tensors(F32, (20, 8), (20, 8)))
def squared_distances(a, b):
    first = a.square().sum(-1)[:, None]  # guilty
    second = b.square().sum(-1)  # guilty
    cross = a @ b.T  # guilty
    return first + second - 2 * cross  # guilty


def stable_kl_divergence(student, teacher):
    return (teacher.softmax(-1) * (teacher.log_softmax(-1) - student.log_softmax(-1))).sum(-1)


@pair(stable_kl_divergence, tensors(F32, (16, 30), (16, 30)), check="forward")
def kl_divergence(student, teacher):
    q = student.softmax(-1)  # guilty
    p = teacher.softmax(-1)  # guilty
    ratio = p / q  # guilty
    terms = p * ratio.log()
    return terms.sum(-1)


def stable_discretised_input(rate, step):
    return torch.expm1(-rate.exp() * step) / -rate.exp()


def with_steps():
    return *tensors(BF16, 64)(), (torch.rand(32, 1) * 0.1 + 0.01).to(BF16)


@pair(stable_discretised_input, with_steps, vary="step", ranges={"step": (1e-5, 1)}, check="forward")
def discretised_input(rate, step):
    a = -rate.exp()
    decay = torch.exp(a * step)  # guilty
    change = decay - 1  # guilty
    return change / a


@pair(lambda x: functional.normalize(x.float(), dim=-1, eps=1e-4).to(x.dtype), tensors(F16, (16, 32)), check="forward")
def unit_vectors(x):
    squares = x.square()  # guilty
    length = squares.sum(-1, keepdim=True).sqrt()  # guilty
    bounded = length.clamp(min=1e-4)
    return x / bounded


@pair(torch.special.erfc, lambda: (tensors(F32, 256)()[0] / 4,), check="forward")
def gaussian_tail(x):
    inside = torch.erf(x)  # guilty
    return 1 - inside  # guilty


@pair(lambda x: jax.nn.logsumexp(x, -1) - math.log(x.shape[-1]), jax_arrays("float32", (16, 20)), check="grad")
def importance_weighted_bound(x):
    weights = jnp.exp(x)  # guilty
    mean = weights.mean(-1)
    return jnp.log(mean)  # guilty


def stable_entropy(x):
    return -(jax.nn.softmax(x) * jax.nn.log_softmax(x)).sum(-1).mean()


@pair(stable_entropy, jax_arrays("float32", (16, 20)), check="forward")
def policy_entropy(x):
    p = jax.nn.softmax(x)  # guilty
    logs = jnp.log(p)  # guilty
    terms = p * logs
    return -terms.sum(-1).mean()


def stable_signed_root(x):
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), x)


@pair(stable_signed_root, jax_arrays("float32", 128))
def root_of_positives(x):
    roots = jnp.sqrt(x)  # guilty
    is_positive = x > 0
    return jnp.where(is_positive, roots, x)


def with_padding():
    return (jax_arrays("float32", (16, 3))()[0].at[12:].set(0),)


@pair(lambda x: jnp.sqrt((x * x).sum(-1) + 1e-12).mean(), with_padding)
def mean_displacement(x):
    squares = (x * x).sum(-1)
    lengths = jnp.sqrt(squares)  # guilty
    return lengths.mean()


@pair(lambda x: jnp.sign(x) * jnp.log1p(jnp.abs(x)), jax_arrays("bfloat16", 256), check="forward")
def symmetric_log(x):
    size = jnp.abs(x)
    shifted = 1 + size  # guilty
    logs = jnp.log(shifted)  # guilty
    return jnp.sign(x) * logs


def stable_small_root(b, c):
    return -2 * c / (b + np.sqrt(b * b + 4 * c))


@pair(stable_small_root, arrays(np.float64, 64, 64, positive=True), ranges={"b": (0, 1e9), "c": (0, 1e9)})
def small_root(b, c):
    discriminant = b * b + 4 * c  # guilty
    root = np.sqrt(discriminant)  # guilty
    difference = b - root  # guilty
    return difference / 2


@pair(lambda angle: 2 * np.sin(angle / 2) ** 2 / angle**2, arrays(np.float32, 128, positive=True))
def rodrigues_coefficient(angle):
    cosine = np.cos(angle)  # guilty
    versine = 1 - cosine  # guilty
    return versine / angle**2


def stable_kinetic_energy(momentum):
    return momentum**2 / (np.sqrt(1 + momentum**2) + 1)


@pair(stable_kinetic_energy, arrays(np.float64, 128))
def kinetic_energy(momentum):
    square = momentum**2
    energy = np.sqrt(1 + square)  # guilty
    return energy - 1  # guilty


@pair(lambda x: np.exp(-x) / -np.expm1(-x), arrays(np.float32, 128, positive=True), ranges={"x": (1e-9, 1e9)})
def bose_einstein(x):
    factor = np.exp(x)  # guilty
    less_one = factor - 1  # guilty
    return 1 / less_one


def stable_covariance(x, y):
    return ((x - x.mean(0)) * (y - y.mean(0))).mean(0)


@pair(stable_covariance, arrays(np.float32, (16, 24), (16, 24)))
def covariance(x, y):
    of_products = (x * y).mean(0)  # guilty
    of_means = x.mean(0) * y.mean(0)  # guilty
    return of_products - of_means  # guilty


@pair(lambda z: special.log_ndtr(z).sum(-1), arrays(np.float32, (16, 8)))
def probit_log_likelihood(z):
    scaled = z / math.sqrt(2)
    probability = (1 + special.erf(scaled)) / 2  # guilty
    logs = np.log(probability)  # guilty
    return logs.sum(-1)
