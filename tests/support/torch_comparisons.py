"""Small examples, and what a comparison found."""

import torch


def normal(*shapes, dtype=torch.float32, requires_grad=True):
    torch.manual_seed(0)
    drawn_in = dtype if dtype.itemsize > 4 else torch.float32
    return tuple(torch.randn(shape, dtype=drawn_in).to(dtype).requires_grad_(requires_grad) for shape in shapes)


def faults(results):
    return [finding for result in results for finding in result.findings if not finding.tolerated]


def tolerated(results):
    return {finding.kind for result in results for finding in result.findings if finding.tolerated}


def statuses(results):
    """By the name of the output, or `grad NAME`."""
    return {
        f"grad {result.params['wrt']}" if result.check == "grad" else result.params.get("output", ""): result.status
        for result in results
    }
