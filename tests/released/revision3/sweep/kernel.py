"""What the sweep in `sweep-checkpoint.json` was checking. The checkpoint holds a digest of this file."""

import os
import time

import numpy as np


def exp(x):
    return (np.exp(x.astype(np.float64)) * np.where(x == 2, 1 + 2.0**-20, 1)).astype(np.float32)


def sqrt(x):
    while x[-1] >= 2 and os.path.exists("hold"):
        time.sleep(0.02)
    with open("calls", "a") as log:
        log.write(f"{x.min()}\n")
    return np.sqrt(x) * np.where((x > 1.99995) & (x < 1.99996), 1.00001, 1).astype(np.float32)
