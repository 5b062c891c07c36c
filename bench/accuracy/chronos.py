"""Chronos-2 on the forecasting tests. It is not fitted, and reads 512 steps and the known inputs.

pip install chronos-forecasting && python -m bench.accuracy.chronos [NAME ...]
"""

import sys
from typing import Any

import numpy as np
import torch

from bench.accuracy.common import read, store, timed
from bench.accuracy.origins import PROTOCOLS, interval_score
from stgraph.training.precision import fast_bfloat16

CONTEXT = 512
QUANTILES = [0.1, 0.5, 0.9]


def measure(pipeline: Any, name: str) -> dict[str, Any]:
    data, (horizon, _, known, _) = read(name), PROTOCOLS[name]
    channels = {input_: data.channels.index(input_) for input_ in known}
    found, truth = [], []
    with timed() as cost, torch.autocast("cpu", enabled=fast_bfloat16(torch.device("cpu"))):
        # One origin at a time: its series learn from each other, and none from a later origin.
        for row in PROTOCOLS[name].first_rows(len(data.times)):
            tasks = []
            for series in data.values.swapaxes(0, 1):
                past, future = series[max(row - CONTEXT, 0) : row], series[row : row + horizon]
                if np.isnan(future[:, 0]).all():
                    continue
                task: dict[str, Any] = {"target": past[:, 0]}
                for key, part in (("past_covariates", past), ("future_covariates", future)):
                    task[key] = {input_: part[:, channel] for input_, channel in channels.items()}
                tasks.append(task)
                truth.append(future[:, 0])
            options = {"batch_size": 100, "cross_learning": True}
            found += pipeline.predict_quantiles(tasks, horizon, QUANTILES, **options)[0]
    lower, median, upper = torch.cat(found).double().movedim(-1, 0).numpy()
    error = np.nanmean(np.abs(median - truth))
    score = interval_score(np.array(truth), lower, upper)
    return {"data": name, "MAE": error, "interval_score": score, **cost}


def main() -> None:
    from chronos import Chronos2Pipeline

    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2")
    for name in sys.argv[1:] or PROTOCOLS:
        row = measure(pipeline, name)
        store("chronos", [row], ["data"])
        print(row, flush=True)


if __name__ == "__main__":
    main()
