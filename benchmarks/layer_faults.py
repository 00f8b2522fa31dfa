"""Does `compare` name the layer of a pretrained model that has a planted fault, and pass the sound versions?

    python benchmarks/layer_faults.py [--dtype DTYPE] [--verbose] [MODEL ...]

It needs `transformers`, and downloads the models. The kernel has fused attention where the reference has plain
attention. The weights are frozen, so only values are judged, with default options. A fault counts if it moves its
layer's output by over one rounding in norm. The exit status is 1 if under 90% of those fail with that layer named, or
if a sound version fails.
"""

import argparse
import copy
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import torch
import transformers
from torch import nn

import conformance

TEXTS = ["The quick brown fox jumps over the lazy dog.", "Hello there, world."]


def text_model(name, kind, dtype, texts, **options):
    tokens = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=len(texts) > 1, return_tensors="pt")
    models = (
        kind.from_pretrained(name, attn_implementation=each, dtype=dtype, **options) for each in ("sdpa", "eager")
    )
    return *models, {key: tokens[key] for key in ("input_ids", "attention_mask")}


def minilm(dtype):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    return text_model(name, transformers.AutoModel, dtype, TEXTS, add_pooling_layer=False)


def distilgpt2(dtype):
    return text_model("distilbert/distilgpt2", transformers.AutoModelForCausalLM, dtype, TEXTS[:1])


def resnet(dtype):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50", dtype=dtype)
    image = nn.functional.interpolate(torch.randn(1, 3, 8, 8), 64, mode="bilinear")
    return copy.deepcopy(model), model, {"pixel_values": image.to(dtype)}


def setting(name, change):
    return lambda module: setattr(module, name, change(getattr(module, name)))


def computing(function):
    return lambda module: setattr(module, "forward", function)


def transposed(linear):
    linear.weight.data = linear.weight.data.T.contiguous()


def without_the_last_columns(module):
    module.register_forward_pre_hook(lambda _, args: (args[0] * (torch.arange(args[0].shape[-1]) >= 16).flip(0),))


FAULTS = {
    minilm: {
        "encoder.layer.3.attention.self": ("a scale that is 3% too large", setting("scaling", lambda x: 1.03 * x)),
        "encoder.layer.1.intermediate.intermediate_act_fn": (
            "the other form of GELU",
            computing(lambda x: nn.functional.gelu(x, approximate="tanh")),
        ),
        "embeddings.LayerNorm": ("an epsilon of 1e-4 for 1e-12", setting("eps", lambda x: 1e-4)),
        "encoder.layer.5.attention.output.dense": ("a transposed weight", transposed),
    },
    distilgpt2: {
        "transformer.h.2.attn": ("a scale that is 5% too small", setting("scaling", lambda x: 0.95 * x)),
        "transformer.h.4.mlp.act": ("the sigmoid form of GELU", computing(lambda x: x * torch.sigmoid(1.702 * x))),
        "transformer.h.1.mlp.c_proj": ("the last 16 terms of each sum dropped", without_the_last_columns),
    },
    resnet: {
        "resnet.encoder.stages.1.layers.2.layer.1.normalization": (
            "an epsilon of 1e-3 for 1e-5",
            setting("eps", lambda x: 1e-3),
        ),
        "resnet.encoder.stages.0.layers.1.layer.1.convolution": (
            "padding with the edge for zeros",
            setting("padding_mode", lambda x: "replicate"),
        ),
        "resnet.encoder.stages.2.layers.3.activation": (
            "a slope of 0.02 below zero",
            computing(lambda x: nn.functional.leaky_relu(x, 0.02)),
        ),
    },
}


def shift(sound, faulty, path, kwargs):
    """Of the layer's output, in roundings."""
    outputs = []
    for model in (sound, faulty):
        with model.get_submodule(path).register_forward_hook(lambda _, args, y: outputs.append(y[0].clone())):
            model(**kwargs)
    want, got = (y.double() for y in outputs)
    return float((got - want).norm() / want.norm()) / (torch.finfo(outputs[0].dtype).eps / 2)


def judged(kernel, reference, kwargs, is_verbose):
    """The layers that are named, or the statuses."""
    start, results = time.process_time(), conformance.compare(kernel, reference, (), kwargs)
    faults = [finding for result in results for finding in result.findings if not finding.tolerated]
    if is_verbose and faults:
        print(faults[0].layer_note, faults[0].region, faults[0].message, sep="\n")
    return {each.layer for each in faults} or {result.status for result in results}, time.process_time() - start


def sound_versions(kernel, reference, kwargs, folder):
    if hasattr(kernel, "encoder"):
        compiled = copy.deepcopy(kernel)
        compiled.encoder.layer[2] = torch.compile(compiled.encoder.layer[2])
        yield "a compiled block", compiled
        if kernel.dtype == torch.float32:
            axes = {name: {0: "batch", 1: "length"} for name in kwargs}
            torch.onnx.export(kernel, (), Path(folder, "own.onnx"), kwargs=kwargs, dynamic_shapes=axes, verbose=False)
            yield "an export to ONNX", Path(folder, "own.onnx")
    if not hasattr(kernel, "resnet"):
        yield "fused attention", kernel


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(each.__name__ for each in FAULTS))
    parser.add_argument("--dtype", choices=("float32", "bfloat16"))
    parser.add_argument("--verbose", action="store_true")
    given, totals = parser.parse_args(), Counter()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    for load in (each for each in FAULTS if each.__name__ in given.models or not given.models):
        for dtype in [given.dtype] if given.dtype else ("float32", "bfloat16"):
            torch.manual_seed(0)
            *models, kwargs = load(getattr(torch, dtype))
            sound, reference = (model.eval().requires_grad_(False) for model in models)
            for path, (words, plant) in FAULTS[load].items():
                plant((kernel := copy.deepcopy(sound)).get_submodule(path))
                moved = shift(sound, kernel, path, kwargs)
                found, seconds = judged(kernel, reference, kwargs, given.verbose)
                totals += Counter(counted=moved > 1, named=moved > 1 and found == {path})
                verdict = "named" if found == {path} else f"{'MISSED' if moved > 1 else 'under a rounding'}: {found}"
                print(f"{load.__name__}, {dtype}, {words} ({moved:.2g} u): {verdict}, {seconds:.0f} s", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                for words, kernel in sound_versions(sound, reference, kwargs, folder):
                    found, seconds = judged(kernel, reference, kwargs, given.verbose)
                    totals += Counter(sound=1, passed=found == {"pass"})
                    print(f"{load.__name__}, {dtype}, {words}: {found}, {seconds:.0f} s", flush=True)
    print(f"\n{totals['named']} of {totals['counted']} faults are named, and", end=" ")
    print(f"{totals['passed']} of {totals['sound']} sound versions pass.")
    sys.exit(totals["named"] < 0.9 * totals["counted"] or totals["passed"] < totals["sound"])


if __name__ == "__main__":
    main()
