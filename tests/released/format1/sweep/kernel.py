"""What the sweep in `sweep-checkpoint.json` was checking. The checkpoint holds a digest of this file."""

import os
import time

import numpy as np


def _narrow(name, x, y):
    with open("calls", "a") as log:
        log.write(f"{name} {x.min()}\n")
    return y.astype(np.float32)


def exp(x):
    return _narrow("exp", x, np.exp(x.astype(np.float64)) * np.where(x == 2, 1 + 2.0**-20, 1))


def softplus(x):
    return _narrow("softplus", x, np.logaddexp(x.astype(np.float64), 0))


def sqrt(x):
    while x[-1] >= 2 and os.path.exists("hold"):
        open("holding", "w").close()
        time.sleep(0.02)
    return _narrow("sqrt", x, np.sqrt(x))
