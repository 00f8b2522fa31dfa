"""A clamped SwiGLU, a softplus gate, a step of AdamW, fp8 quantisation, and pooling."""

import math

import torch
from fused.parts import Op, add_up, in_float32, normal, wide, with_backward
from torch.nn import functional

LOG2_E, ALPHA, LIMIT = math.log2(math.e), 1.702, 7.0


def clamped_swiglu(gate, up):
    gate, up = gate.clamp(max=LIMIT), up.clamp(-LIMIT, LIMIT)
    return (up + 1) * (gate * torch.sigmoid(gate * ALPHA))


def swiglu_kernel(masks=True, cotangent_in_mask=False):
    def forward(gate, up):
        x, factor = gate.float().clamp(max=LIMIT), up.float().clamp(-LIMIT, LIMIT) + 1
        share = 1 / (1 + torch.exp2(x * (-ALPHA * LOG2_E)))
        return factor * x * share, (x, factor, share, gate <= LIMIT, up.abs() <= LIMIT)

    def backward(cotangent, x, factor, share, *inside):
        slopes = factor * share * (1 + ALPHA * x * (1 - share)), x * share
        inside = [mask * cotangent if cotangent_in_mask else mask | (not masks) for mask in inside]
        return [cotangent * slope * mask for slope, mask in zip(slopes, inside, strict=True)]

    return with_backward(forward, backward)


swiglu = Op(clamped_swiglu, lambda dtype: (normal(dtype, 33, 210), normal(dtype, 33, 210)))
swiglu.sound("own backward, by exp2", swiglu_kernel())
swiglu.faulty("gradient passes the clamp", "NVIDIA/cudnn-frontend#568", swiglu_kernel(masks=False))
swiglu.faulty("cotangent applied twice", "elixir-nx/nx#1779", swiglu_kernel(cotangent_in_mask=True))


def softplus_gate(x, bias, log_rate):
    return (-wide(log_rate).exp() * functional.softplus(wide(x) + wide(bias))).to(x.dtype)


def gate_kernel(softplus):
    def forward(x, bias, log_rate):
        z, rate = x.float() + bias.float(), -log_rate.float().exp()
        result = rate * softplus(z)
        return result, (z, rate, result)

    def backward(cotangent, z, rate, result):
        dx = cotangent * rate * torch.sigmoid(z)
        return dx, *(add_up(block.sum(0) for block in terms.split(32)) for terms in (dx, cotangent * result))

    return with_backward(forward, backward)


def gate_example(dtype):
    return normal(dtype, 210, 24), normal(dtype, 24, mean=-2), normal(dtype, 24, scale=0.5, mean=1)


gate = Op(softplus_gate, gate_example, ranges={"log_rate": (-3, 3)})
gate.sound("by the absolute value", gate_kernel(lambda z: z.clamp(min=0) + torch.exp(-z.abs()).log1p()))
gate.faulty("no threshold", "tracel-ai/burn#5374", gate_kernel(lambda z: z.exp().log1p()))
gate.faulty(
    "log of one plus a small number",
    "tenstorrent/tt-metal#9910",
    gate_kernel(lambda z: torch.where(z > 20, z, (1 + z.exp()).log())),
    [torch.float32, torch.bfloat16],
)

RATE, BETA_1, BETA_2, EPS, DECAY, STEP = 1e-2, 0.9, 0.999, 1e-8, 0.1, 5
CORRECTION_1, CORRECTION_2 = 1 - BETA_1**STEP, 1 - BETA_2**STEP


def adamw_step(parameter, gradient, mean, variance):
    p, g, m, v = map(wide, (parameter, gradient, mean, variance))
    m, v = BETA_1 * m + (1 - BETA_1) * g, BETA_2 * v + (1 - BETA_2) * g * g
    p = p * (1 - RATE * DECAY) - RATE * (m / CORRECTION_1) / ((v / CORRECTION_2).sqrt() + EPS)
    return tuple(x.to(parameter.dtype) for x in (p, m, v))


def adam_kernel(eps=EPS * CORRECTION_2**0.5, apply=lambda p, step: p - (step + RATE * DECAY * p), penalty=0):
    """Both corrections are folded into the step size."""

    def kernel(*args):
        p, g, m, v = map(wide, args)
        g = g + penalty * p
        m, v = torch.lerp(m, g, 1 - BETA_1), torch.lerp(v, g * g, 1 - BETA_2)
        step = RATE * CORRECTION_2**0.5 / CORRECTION_1 * m * (1 / (v.sqrt() + eps))
        return tuple(x.to(args[0].dtype) for x in (apply(p, step), m, v))

    return kernel


def adam_example(dtype):
    parameter, gradient, mean, root = (torch.randn(3001) * scale for scale in (0.05, 0.1, 0.03, 0.02))
    return [x.to(dtype) for x in (parameter, gradient, mean, root.square())]


adam = Op(adamw_step, adam_example, ranges={"variance": (0, 1e4)})
adam.sound("corrections in the step size", adam_kernel())
adam.faulty(
    "eps added before the correction", "pytorch/pytorch#22628", adam_kernel(eps=EPS), [torch.float32, torch.bfloat16]
)
adam.faulty(
    "decays after the update",
    "huggingface/transformers#14539",
    adam_kernel(apply=lambda p, step: (p - step) * (1 - RATE * DECAY)),
    [torch.float32],
)
adam.faulty(
    "the other kind of weight decay",
    "flagos-ai/FlagGems#4988",
    adam_kernel(apply=lambda p, step: p - step, penalty=DECAY),
)

LARGEST, FLOOR = 448.0, 1e-10


def per_token_fp8(x):
    """The codes are returned in the input's dtype, which holds them exactly."""
    scale = wide(x).abs().amax(-1, keepdim=True).clamp(min=FLOOR) / LARGEST
    return (wide(x) / scale).clamp(-LARGEST, LARGEST).to(torch.float8_e4m3fn).to(x.dtype), scale


def fp8_kernel(floor=FLOOR, masks=True):
    def kernel(x):
        loaded = x.float() if masks else torch.cat([x, x.roll(-1, 0)[:, : -x.shape[1] % 128]], 1).float()
        peaks = [torch.maximum(block.amax(-1, True), -block.amin(-1, True)) for block in loaded.split(128, -1)]
        scale = torch.stack(peaks).amax(0).clamp(min=floor) / LARGEST
        scaled = (x.float() / scale).clamp(-LARGEST, LARGEST)
        spacing = torch.exp2((torch.frexp(scaled).exponent - 4).clamp(min=-9).float())
        return ((scaled / spacing).round() * spacing).to(x.dtype), scale

    return kernel


fp8 = Op(per_token_fp8, lambda dtype: [normal(dtype, 26, 360).detach()])
fp8.sound("peaks of blocks, own rounding", fp8_kernel())
fp8.faulty("no floor under the scale", "huggingface/kernels-community#681", fp8_kernel(floor=0))
fp8.faulty("masked lanes count in the peak", "ROCm/aiter#4288", fp8_kernel(masks=False))


def max_pool(x):
    return functional.max_pool2d(wide(x), 3, 2, 1).to(x.dtype)


def running_maximum(start=-math.inf):
    def kernel(x):
        windows = functional.pad(x, (1, 1, 1, 1), value=-math.inf).unfold(2, 3, 2).unfold(3, 3, 2).flatten(-2)
        best = torch.tensor(start)
        for tap in windows.unbind(-1):
            best = torch.where((tap > best) | tap.isnan(), tap, best)
        return best

    return in_float32(kernel)


def rows_then_columns(x):
    return functional.max_pool2d(functional.max_pool2d(x, (1, 3), (1, 2), (0, 1)), (3, 1), (2, 1), (1, 0))


largest = Op(max_pool, lambda dtype: [normal(dtype, 2, 5, 17, 22)])
largest.sound("running maximum", running_maximum())
largest.sound("rows, then columns", in_float32(rows_then_columns))
largest.faulty("starts from FLT_MIN", "uxlfoundation/oneDNN#1677", running_maximum(torch.finfo(torch.float32).tiny))


def average_pool(x):
    return functional.avg_pool2d(wide(x), 3, 2, 1, ceil_mode=True).to(x.dtype)


def as_products(clips_windows=True):
    """One banded matrix averages the rows, and another the columns."""

    def band(size):
        centres = torch.arange(0, size + 1, 2)[:, None]
        counts = (size + 2 - centres).clamp(max=3) if clips_windows else 3
        return ((torch.arange(size) - centres).abs() <= 1) / counts

    return in_float32(lambda x: band(x.shape[2]) @ x @ band(x.shape[3]).T)


average = Op(average_pool, lambda dtype: [normal(dtype, 2, 5, 17, 22)])
average.sound("as two products", as_products())
average.faulty("last window divided by its full size", "robertknight/rten#1456", as_products(clips_windows=False))

OPS = [swiglu, gate, adam, fp8, largest, average]
