"""One tiny job for each estimator and kind of network, for the checks that all of them share."""

from dataclasses import dataclass, field

import stgraph as sg

DATA, PLACES = sg.simulate_network(sensors=10, steps=150, places=2)


@dataclass
class Job:
    estimator: type
    options: dict
    asks: dict = field(default_factory=dict)

    def make(self, **options):
        return self.estimator(**{"steps": 6, "verbose": False, **self.options, **options})

    def predict(self, model, data=DATA):
        return model.predict(data, **self.asks, level=80)


JOBS = {
    "krige": Job(sg.Kriger, {}, {"at": PLACES}),
    "kits-paper": Job(
        sg.Kriger, {"method": "kits-paper", "window": 4, "batch_size": 2}, {"at": PLACES}
    ),
    "forecast": Job(sg.Forecaster, {"horizon": 3, "steps": 40}),
    "coldstart": Job(sg.ColdStart, {"horizon": 3}, {"ids": ["S02"]}),
    "impute": Job(sg.Imputer, {}),
}
