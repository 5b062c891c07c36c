"""Writes the folder of the current model format: `python -m tests.saved.make`.

Run it once, when the format's number changes. The folders of earlier formats never change.
"""

from pathlib import Path

import pandas as pd

import stgraph as sg
from stgraph.io.model_file import FORMAT
from tests.tasks.jobs import DATA, JOBS, PLACES


def predict(folder, name):
    """What the model `name` of `folder` gives on the folder's own files."""
    data = sg.read(folder / "readings.csv", sensors=folder / "sensors.csv")
    model = sg.load(folder / f"{name}.stg", device="cpu")
    asks = {"krige": {"at": folder / "places.csv"}, "coldstart": {"ids": ["S02"]}}
    table = model.predict(data, **asks.get(model.job, {}), level=80)
    table = table[table["flag"] != ""] if model.job == "impute" else table
    return table.tail(12).astype({"time": str}).reset_index(drop=True)


def main():
    folder = Path(__file__).with_name(f"format-{FORMAT}")
    folder.mkdir()
    readings = pd.DataFrame(DATA.values[..., 0], DATA.times, list(DATA.ids))
    readings.to_csv(folder / "readings.csv")
    DATA.sensors.to_csv(folder / "sensors.csv")
    PLACES.to_csv(folder / "places.csv")
    for name, job in JOBS.items():
        model = job.make(steps=40).fit(DATA)
        if model.method == "default":
            model.chosen_ = "network"  # so that the weights matter to the result
        model.save(folder / f"{name}.stg")
        predict(folder, name).to_csv(folder / f"{name}.csv", index=False, float_format="%.6f")


if __name__ == "__main__":
    main()
