"""Holds what `diagnose` says of a lower precision to pretrained models that are really converted."""

import copy
import time

import torch
from transformers import AutoModel, AutoTokenizer

import conformance

MODELS = ("sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2")
TEXTS = ["The house is wonderful today, and so is the garden.", "A cat sat on the mat for most of the day."]


def main() -> None:
    print("model, precision: converted by hand, reported, emulated, with layers kept, layers kept, CPU seconds")
    for name in MODELS:
        model = AutoModel.from_pretrained(name).eval().requires_grad_(False)
        ids = AutoTokenizer.from_pretrained(name)(TEXTS, return_tensors="pt", max_length=8, truncation=True).input_ids
        for precision in ("bfloat16", "float16"):
            got, want = copy.deepcopy(model).to(getattr(torch, precision))(ids)[0], model(ids)[0]
            start = time.process_time()
            (result,) = conformance.diagnose(lambda ids, m=model: m(ids)[0], (ids,), precision=precision, quiet=True)
            assert result.diagnosed
            cost = result.diagnosed.cost
            assert cost
            errors = (got - want).norm() / want.norm(), cost.error, cost.emulated_error, cost.kept_error or cost.error
            figures = ", ".join(f"{error:.2e}" for error in errors)
            print(f"{name}, {precision}: {figures}, {len(cost.keep)}, {time.process_time() - start:.0f}")


if __name__ == "__main__":
    main()
