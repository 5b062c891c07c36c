import subprocess
import sys

import numpy as np

import stgraph as sg

SCRIPT = """
import os, signal
import numpy as np
import stgraph as sg
from stgraph.training.learner import Learner

rank = os.environ["RANK"]
data, places = sg.simulate_network(sensors=10, steps=48)
model = sg.Kriger(method="kits-paper", steps=6, window=4, batch_size=2, device="cpu").fit(data)
model.save(f"model{rank}.stg")
np.save(f"estimate{rank}.npy", model.estimate(data, places).estimate)

real = Learner.step
def step(self, batch, index, progress):
    if (rank, index) == ("1", 2):
        signal.raise_signal(signal.SIGINT)
    real(self, batch, index, progress)
Learner.step = step
assert model.set_params(verbose=False).fit(data).interrupted_
"""


def test_two_processes_train_one_model_stop_together_and_only_the_first_writes(tmp_path):
    (tmp_path / "fit.py").write_text(SCRIPT)
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    local = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, *launch, *local, "fit.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Validation MAE") == 1
    assert [path.name for path in tmp_path.glob("*.stg")] == ["model0.stg"]
    first, second = (np.load(tmp_path / f"estimate{rank}.npy") for rank in (0, 1))
    np.testing.assert_array_equal(first, second)

    data, places = sg.simulate_network(sensors=10, steps=48)
    alone = sg.Kriger(method="kits-paper", steps=6, window=4, batch_size=2).fit(data)
    assert not np.allclose(alone.estimate(data, places).estimate, first, rtol=0, atol=1e-5)
