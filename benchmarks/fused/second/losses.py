"""A linear layer with cross entropy, the Jensen-Shannon divergence, the DPO loss, and log-sum-exp."""

import math

import torch
from fused.parts import NARROW, Op, add_up, in_float32, normal, wide, with_backward
from torch.nn import functional

LOG2_E, LOG_2 = math.log2(math.e), math.log(2)
TOKENS, WIDTH, CLASSES, IGNORED = 290, 24, 130, -100


def linear_cross_entropy(hidden, weight, labels):
    return functional.cross_entropy(wide(hidden @ weight.T), labels, ignore_index=IGNORED).to(hidden.dtype)


def by_tokens(size=64, count=lambda kept, chunk: kept.sum(), adds_in_own_dtype=False):
    """Logits and their gradient exist for one chunk at a time, rounded as in the reference."""

    def chunks(hidden, weight, labels):
        for rows, wanted in zip(hidden.split(size), labels.split(size), strict=True):
            logs, kept = (rows.float() @ weight.float().T).to(rows.dtype).float().log_softmax(-1), wanted != IGNORED
            share = kept[:, None] / count(labels != IGNORED, kept)
            yield rows.float(), logs, functional.one_hot(wanted.clamp(min=0), CLASSES), share

    def forward(*args):
        return add_up(-(logs * wanted * share).sum() for _, logs, wanted, share in chunks(*args)), args

    def backward(cotangent, hidden, weight, labels):
        dhidden, dweight = [], []
        for rows, logs, wanted, share in chunks(hidden, weight, labels):
            slopes = ((logs.exp() - wanted) * (share * cotangent.float())).to(hidden.dtype).float()
            dhidden.append(slopes @ weight.float())
            dweight.append(slopes.T @ rows)
        return torch.cat(dhidden), add_up(dweight, weight.dtype if adds_in_own_dtype else torch.float32), None

    return with_backward(forward, backward)


def by_classes(hidden, weight, labels):
    """Ignored tokens are dropped first. The sum runs online over blocks of the vocabulary."""
    hidden, labels = hidden[labels != IGNORED], labels[labels != IGNORED]
    peak, total, picked = torch.tensor(-math.inf), 0, 0
    for block, classes in zip(weight.split(32), torch.arange(CLASSES).split(32), strict=True):
        logits = hidden @ block.T
        new = torch.maximum(peak, logits.detach().amax(-1))
        peak, total = new, total * torch.exp(peak - new) + torch.exp(logits - new[:, None]).sum(-1)
        picked = picked + logits.masked_fill(classes != labels[:, None], 0).sum(-1)
    return (peak - picked + total.log()).mean()


def head_example(dtype):
    labels = torch.randint(CLASSES, (TOKENS,)).masked_fill(torch.rand(TOKENS) < 0.1, IGNORED)
    return normal(dtype, TOKENS, WIDTH), normal(dtype, CLASSES, WIDTH, scale=0.2), labels


head = Op(linear_cross_entropy, head_example)
head.sound("chunks of tokens", by_tokens())
head.sound("online over the vocabulary", in_float32(by_classes))
head.faulty(
    "weight's gradient added in 16 bits", "linkedin/Liger-Kernel#1391", by_tokens(4, adds_in_own_dtype=True), NARROW
)
head.faulty("adds the chunks' means", "NVIDIA-NeMo/Automodel#3804", by_tokens(count=lambda _, chunk: chunk.sum()))
head.faulty("ignored tokens count in the mean", "flagos-ai/FlagGems#73", by_tokens(count=lambda kept, _: len(kept)))


def jensen_shannon(student, teacher):
    log_q, log_p = wide(student).log_softmax(-1), wide(teacher).log_softmax(-1)
    log_m = torch.logsumexp(torch.stack([log_q, log_p]), 0) - LOG_2
    terms = (functional.kl_div(log_m, logs, reduction="none", log_target=True) for logs in (log_q, log_p))
    return (sum(terms).sum(-1) / 2).to(student.dtype)


def mixed_in_logs(a, b):
    return torch.maximum(a, b) + torch.log1p(torch.exp(-(a - b).abs())) - LOG_2


def divergence_kernel(mixture):
    def forward(student, teacher):
        log_q, log_p = student.float().log_softmax(-1), teacher.float().log_softmax(-1)
        log_m = mixture(log_q, log_p)
        own, other = (logs.exp() * (logs - log_m) / 2 for logs in (log_q, log_p))
        loss = add_up(block.sum(-1) for block in (own + other).split(128, -1))
        return loss, (own - log_q.exp() * own.sum(-1, keepdim=True),)

    return with_backward(forward, lambda cotangent, gradient: (cotangent[:, None] * gradient, None))


def by_log_ratio(student, teacher):
    """The mixture is never formed: each term depends on the ratio of the two probabilities."""
    log_q, log_p = student.log_softmax(-1), teacher.log_softmax(-1)
    own, other = (LOG_2 + functional.logsigmoid(ratio) for ratio in (log_q - log_p, log_p - log_q))
    return (log_q.exp() * own + log_p.exp() * other).sum(-1) / 2


def divergence_example(dtype):
    return normal(dtype, 30, 333, scale=2), normal(dtype, 30, 333, scale=2).detach()


divergence = Op(jensen_shannon, divergence_example, vary=("student", "teacher"))
divergence.sound("gradient from the forward pass", divergence_kernel(mixed_in_logs))
divergence.sound("by the log of the ratio", in_float32(by_log_ratio))
divergence.faulty(
    "mixture underflows", "linkedin/Liger-Kernel#1453", divergence_kernel(lambda a, b: ((a.exp() + b.exp()) / 2).log())
)

BETA = 0.1


def margin(chosen, rejected, reference_chosen, reference_rejected):
    return BETA * ((chosen - rejected) - (reference_chosen - reference_rejected))


def dpo_loss(chosen, rejected, reference_chosen, reference_rejected):
    return -functional.logsigmoid(margin(chosen, rejected, reference_chosen, reference_rejected))


def dpo_forward(*args):
    z = margin(*map(wide, args))
    small = torch.exp(-z.abs())
    return (-z).clamp(min=0) + small.log1p(), (BETA * torch.where(z < 0, 1, small) / (1 + small),)


def dpo_example(dtype):
    policy = [normal(dtype, 100, scale=20, mean=-150) for _ in range(2)]
    return *policy, *((x.detach() + 4 * torch.randn(100)).to(dtype) for x in policy)


dpo = Op(dpo_loss, dpo_example, ranges={"chosen": (-4000, 0), "rejected": (-4000, 0)})
dpo.sound("own backward", with_backward(dpo_forward, lambda dy, slope: (-dy * slope, dy * slope, None, None)))
dpo.faulty(
    "log of a sigmoid", "thinking-machines-lab/tinker-cookbook#188", in_float32(lambda *x: -margin(*x).sigmoid().log())
)

COLUMNS, BLOCK = 700, 128


def log_sum_exp(x):
    return torch.logsumexp(wide(x), -1).to(x.dtype)


def in_lanes(x, padding=-math.inf):
    """Each lane keeps a peak and a sum of its own."""
    peak, total = torch.tensor(torch.finfo(x.dtype).min), 0
    for block in functional.pad(x, (0, -x.shape[-1] % BLOCK), value=padding).split(BLOCK, -1):
        new = torch.maximum(peak, block)
        peak, total = new, total * torch.exp(peak - new) + torch.exp(block - new)
    top = peak.amax(-1, keepdim=True)
    return top + (total * torch.exp(peak - top)).sum(-1, keepdim=True).log()


def in_splits(x):
    return torch.stack([block.logsumexp(-1, keepdim=True) for block in x.split(BLOCK, -1)]).logsumexp(0)


def shifted_by(shift):
    return lambda x: shift(x) + LOG_2 * torch.exp2((x - shift(x)) * LOG2_E).sum(-1, keepdim=True).log2()


def reduction(reduce):
    def forward(x):
        result = reduce(x.float())
        return result[:, 0], (x, result)

    return with_backward(forward, lambda cotangent, x, result: [cotangent[:, None] * torch.exp(x - result)])


lse = Op(log_sum_exp, lambda dtype: [normal(dtype, 22, COLUMNS, scale=3)])
lse.sound("online, in lanes", reduction(in_lanes))
lse.sound("split, then merged", reduction(in_splits))
lse.sound("in base 2", reduction(shifted_by(lambda x: x.amax(-1, keepdim=True))))
lse.faulty("masked lanes count as zeros", "flagos-ai/FlagGems#3716", reduction(lambda x: in_lanes(x, padding=0)))
lse.faulty("shifts by the first element", "ROCm/AMDMIGraphX#1290", reduction(shifted_by(lambda x: x[:, :1])))
lse.faulty(
    "peak clipped at -64", "PaddlePaddle/Paddle#21165", reduction(shifted_by(lambda x: x.amax(-1, True).clamp(min=-64)))
)

OPS = [head, divergence, dpo, lse]
