import os

import torch

# Workers that each spin on every core run many times slower than they do on one thread each.
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
