import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from tests.core.test_distribution import lasting, simulate
from tests.core.toy import Toy, network

DATA = network(*simulate("correlated")).slice(0, 400)


class Yesterday:
    def fit(self, data):
        self.level = data.values[-1, :, 0]

    def predict(self, data):
        table = pd.DataFrame([self.level] * len(data.times), data.times, data.ids)
        return table.stack().rename_axis(["time", "sensor"]).reset_index(name="estimate")[::-1]


def test_scores_are_those_of_the_predictions():
    result = sg.evaluate(Toy(), DATA, folds=2, against={"mine": Yesterday()})
    table = result.predictions
    assert list(result.scores.index) == ["default", "flat", "told", "mine"]
    naive = pd.Series(np.abs(DATA.values[7:320] - DATA.values[:313]).mean(0)[:, 0], DATA.ids)
    for method, rows in table.groupby("method"):
        error, absolute = rows["estimate"] - rows["truth"], (rows["median"] - rows["truth"]).abs()
        expected = {
            "MAE": absolute.mean(),
            "RMSE": np.sqrt(np.square(error).mean()),
            "bias": error.mean(),
            "MASE": (absolute / rows["sensor"].map(naive)).mean(),
            "cells": 80 * 40,
        }
        assert result.scores.loc[method, list(expected)].to_dict() == pytest.approx(expected)
    own = table[table["method"] == "default"]
    assert result.coverage == pytest.approx(100 * own["truth"].between(own.lower, own.upper).mean())


def test_details_name_sensors_and_refuse_what_they_lack():
    result = sg.evaluate(Toy(), DATA)
    assert tuple(result.coverage_by("sensor")["sensor"]) == DATA.ids
    assert set(result.predictions_of("flat")["method"]) == {"flat"}
    for detail in (result.by, result.coverage_by, result.predictions_of):
        with pytest.raises(sg.InputError, match="not 'horizon'"):
            detail("horizon")


def test_each_fold_fits_a_copy_on_all_rows_before_it():
    rival = Yesterday()
    table = sg.evaluate(
        Toy(), DATA, test="2021-01-01", folds=2, against={"mine": rival}
    ).predictions
    mine = table.query("method == 'mine' and sensor == 'S00'")
    assert mine["time"].min() == pd.Timestamp("2021-01-01") and not hasattr(rival, "level")
    np.testing.assert_array_equal(mine["estimate"], DATA.values[[365, 382], 0, 0].repeat(17))


def test_a_method_scores_the_same_alone_beside_others_and_as_a_rival():
    alone = sg.evaluate(Toy(method="flat"), DATA).scores
    both = sg.evaluate(Toy(), DATA, against={"mine": Toy(method="flat")}).scores
    for row in ("flat", "mine"):
        assert both.loc[row, :"cells"].to_list() == pytest.approx(
            alone.loc["flat", :"cells"].to_list()
        )


def test_the_margin_of_a_difference_respects_correlation_in_time():
    class Equal:
        """Its errors are of the same kind as the model's, and as large."""

        def fit(self, data):
            pass

        def predict(self, data):
            table = pd.DataFrame(other[-len(data.times) :], data.times, data.ids)
            return table.stack().rename_axis(["time", "sensor"]).reset_index(name="estimate")

    fooled = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        own, other = (np.tile(20 + lasting(rng, 0.95, 1), 3) for _ in range(2))
        data = network(20 + 0.1 * rng.normal(size=own.shape), own)
        row = sg.evaluate(Toy(method="told"), data, test=0.9, against={"x": Equal()}).scores.loc[
            "x"
        ]
        fooled += abs(row["difference"]) > row["margin"]
    assert fooled <= 3


@pytest.mark.parametrize(
    "options",
    [
        {"test": 1.5},
        {"test": "1999-01-01"},
        {"test": None},
        {"folds": 500},
        {"level": None},
        {"against": {"flat": Yesterday()}},
        {"against": [Yesterday()]},
        {"against": {"mine": sg.Kriger()}},
    ],
)
def test_a_bad_option_is_refused_by_its_name(options):
    with pytest.raises(sg.InputError) as caught:
        sg.evaluate(Toy(), DATA, **options)
    assert [caught.value.option] == list(options)
