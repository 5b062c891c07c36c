"""Every job and method on the stand-in device, within a budget of waits and launches."""

import gc
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.data.shop import simulate_shop
from stgraph.native import build_info
from tests.standin.process import on_stand_in
from tests.standin.runtime import live_graphs, watching

STEPS = 24
DATA, PLACES = sg.simulate_network(sensors=10, steps=150, places=2)
JOBS = {"Kriger": {}, "Forecaster": {"horizon": 3}, "ColdStart": {"horizon": 3}, "Imputer": {}}
SMALLER = {"kits-paper": {"window": 4, "batch_size": 2}}


class Budget(NamedTuple):
    """The most that a job may take. Between two validations no step waits, in any job."""

    eager_steps: int  # those that rehearse a capture
    launches_beside_a_graph: int  # in one step: the copy of its batch
    waits_in_fit: int  # to set up, capture and validate
    waits_in_predict: int


BUDGETS = {
    "Kriger": Budget(5, 1, 135, 15),
    "Forecaster": Budget(12, 1, 175, 15),  # it trains twice: on the held-out rows too
    "ColdStart": Budget(3, 1, 130, 10),
    "Imputer": Budget(6, 1, 290, 10),  # two networks; validation retrieves on the host
}


def make(job, method="default", steps=STEPS):
    options = JOBS[job] | SMALLER.get(method, {})
    return getattr(sg, job)(method=method, steps=steps, verbose=False, **options)


def data_for(method):
    if method != "launch-curve":
        return DATA
    # It needs series that begin late, and that sell far more in their first steps.
    shop = simulate_shop(60, 70)
    age = np.arange(70)[:, None] - np.append(np.full(15, -99), np.arange(5, 50))
    sales = np.random.default_rng(0).poisson(20 + 200 * 0.6 ** age.clip(0))
    return shop.with_values(np.where(age < 0, np.nan, sales)[..., None].astype(shop.values.dtype))


def predict(job, model, data=DATA):
    asks = (
        {"at": PLACES} if job == "Kriger" else {"ids": data.ids[1:2]} if job == "ColdStart" else {}
    )
    return model.predict(data, **asks, level=80)


def within(limit, what, events, kind):
    found = Counter(f"{event.where} {event.name}" for event in events if event.kind == kind)
    places = "\n".join(f"{count:6} {place}" for place, count in found.most_common(25))
    assert found.total() <= limit, f"{found.total()} {what}, over the budget of {limit}:\n{places}"


def replayed_steps(events):
    """What lies between two replays, unless a round began or another graph was prepared there."""
    at = [index for index, event in enumerate(events) if event.kind == "replay"]
    gaps = (events[start + 1 : end] for start, end in zip(at, at[1:], strict=False))
    return [gap for gap in gaps if all(event.kind in ("launch", "wait") for event in gap)]


def check_training(events, method, budget):
    updates = [event for event in events if "_fused_adam" in event.name]
    if not updates:
        assert method != "default" and "paper" not in method, "no network was trained"
        return
    steps = replayed_steps(events)
    if not steps:
        first = events.index(updates[0])
        within(0, "waits, and no step was captured", events[first:][:2000], "wait")
    assert steps, "no step was captured"
    assert len(updates) <= budget.eager_steps, f"{len(updates)} steps were not captured"
    for step in steps:
        within(0, "waits in a step", step, "wait")
        within(budget.launches_beside_a_graph, "launches beside a step's graph", step, "launch")


@pytest.mark.parametrize(
    ("job", "method"),
    [(job, method) for job in JOBS for method in ("default", *getattr(sg, job).methods)],
)
@on_stand_in
def test_fit_predict_save_load_and_evaluate(job, method, tmp_path):
    data = data_for(method)
    build_info()  # the trials, which a process pays for once
    gc.disable()  # a fit must free its graphs without the collector's help
    try:
        with (
            warnings.catch_warnings(action="error", category=RuntimeWarning),
            watching() as fitting,
        ):
            model = make(job, method=method).fit(data)
        assert not live_graphs, "the fit left CUDA graphs behind"
    finally:
        gc.enable()
    with watching() as predicting:
        table = predict(job, model, data)
    assert np.isfinite(table[["estimate", "lower", "upper"]]).all(axis=None), table

    model.save(tmp_path / "m.stg")
    for device in ("cuda", "cpu"):
        again = predict(job, sg.load(tmp_path / "m.stg", device=device), data)
        pd.testing.assert_frame_equal(again, table, atol=1e-4 * np.nanstd(data.values))
    scores = sg.evaluate(make(job, method=method, steps=1), data).scores
    assert np.isfinite(scores["MAE"]).all(), scores

    check_training(fitting, method, BUDGETS[job])
    within(BUDGETS[job].waits_in_fit, "waits in fit", fitting, "wait")
    within(BUDGETS[job].waits_in_predict, "waits in predict", predicting, "wait")


@pytest.mark.parametrize("job", JOBS)
@on_stand_in
def test_the_callers_default_device_changes_nothing(job, tmp_path):
    expected = predict(job, make(job, steps=5).fit(DATA))
    torch.set_default_device("cuda")
    try:
        make(job, steps=5).fit(DATA).save(tmp_path / "m.stg")
        table = predict(job, sg.load(tmp_path / "m.stg"))
        sg.evaluate(make(job, steps=1), DATA)
        assert torch.empty(0).is_cuda, "the default device was not handed back"
    finally:
        torch.set_default_device(None)
    pd.testing.assert_frame_equal(table, expected)
