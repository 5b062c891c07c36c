import subprocess
import sys

import numpy as np
import pandas as pd

import stgraph as sg

SCRIPT = """
import atexit, os, signal
import numpy as np
import torch.distributed as dist
import stgraph as sg
from stgraph.training.learner import Learner

rank = os.environ["RANK"]
atexit.register(lambda: print("open" if dist.is_initialized() else "closed"))
data, places = sg.simulate_network(sensors=10, steps=150)
model = sg.Kriger(method="kits-paper", steps=6, window=4, batch_size=2, device="cpu").fit(data)
model.save(f"model{rank}.stg")
np.save(f"estimate{rank}.npy", model.predict(data, at=places)["estimate"])

brief = {"steps": 3, "verbose": False, "device": "cpu", "max_time": 1000}
for other in (sg.Kriger(**brief), sg.ColdStart(horizon=2, **brief), sg.Imputer(**brief)):
    other.fit(data)

real = Learner.step
def step(self, batch, index, progress):
    if (rank, index) == ("1", 2):
        signal.raise_signal(signal.SIGTERM)
    real(self, batch, index, progress)
Learner.step = step
assert model.set_params(verbose=False).fit(data).interrupted_
"""


def torchrun(folder, *arguments):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    local = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, *launch, *local, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Validation") == 1, "one rank speaks"
    assert "unused" not in done.stderr and "UserWarning" not in done.stderr, done.stderr
    return done


def test_two_processes_train_one_model_stop_together_and_only_the_first_writes(tmp_path):
    (tmp_path / "fit.py").write_text(SCRIPT)
    assert torchrun(tmp_path, "fit.py").stdout.count("closed") == 2
    assert [path.name for path in tmp_path.glob("*.stg")] == ["model0.stg"]
    first, second = (np.load(tmp_path / f"estimate{rank}.npy") for rank in (0, 1))
    np.testing.assert_array_equal(first, second)

    data, places = sg.simulate_network(sensors=10, steps=150)
    alone = sg.Kriger(method="kits-paper", steps=6, window=4, batch_size=2).fit(data)
    assert not np.allclose(alone.predict(data, at=places)["estimate"], first, rtol=0, atol=1e-5)


def test_the_documented_command_runs_with_flags_that_torchrun_would_claim(tmp_path):
    data, _ = sg.simulate_network(sensors=10, steps=150)
    pd.DataFrame(data.values[..., 0], columns=data.ids).to_csv(tmp_path / "r.csv", index=False)
    flags = "--time-column row --start 2024-01-01 --freq 1h --horizon 3 --steps 5 --out f.csv"
    torchrun(tmp_path, "-m", "--", "stgraph", "forecast", "r.csv", *flags.split(), "--device=cpu")
    assert pd.read_csv(tmp_path / "f.csv")["time"].iloc[0].startswith("2024-01-07")
