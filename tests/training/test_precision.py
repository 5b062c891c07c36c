import pytest

import stgraph as sg

DATA, _ = sg.simulate_network(sensors=10, steps=150)


@pytest.mark.parametrize(
    ("job", "options"),
    [
        ("Kriger", {}),
        ("Kriger", {"method": "kits-paper", "window": 4, "batch_size": 2}),
        ("Forecaster", {"horizon": 3, "steps": 40}),
        ("ColdStart", {"horizon": 3}),
        ("Imputer", {}),
    ],
)
def test_bfloat16_trains_to_nearly_the_same_scores(job, options):
    options = {"steps": 6, "verbose": False} | options
    full, half = (
        getattr(sg, job)(precision=precision, **options).fit(DATA).validation_
        for precision in ("float32", "bfloat16")
    )
    assert half == pytest.approx(full, rel=0.05)
