"""Other people's kernels, from installed packages. With `benchmarks` on the path:

    kernel, reference, args, kwargs = outside.case("fla/chunk_gla", "bfloat16")
    conformance.compare(kernel, reference, args, kwargs, **outside.KERNELS["fla/chunk_gla"].options)

Every third kernel of each file is set aside: no rule of `compare` may be tuned on it. So add kernels only at the end.
"""

from outside import fla, liger, pallas, pytorch, torchao

DTYPES = ("float32", "bfloat16")
KERNELS = {kernel.name: kernel for file in (liger, fla, pallas, torchao, pytorch) for kernel in file.package.kernels}


def case(name, dtype, seed=0):
    return KERNELS[name].case(dtype, seed)
