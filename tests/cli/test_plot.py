import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import shapely

import stgraph as sg
from tests.io.results import long_table


@pytest.fixture(scope="module")
def data():
    return sg.simulate_network(sensors=8, steps=60)[0]


def test_a_map_has_north_at_the_top(data):
    northern = data.with_values(np.tile(data.sensors["lat"].to_numpy()[:, None], (60, 1, 1)))
    model = sg.Kriger(method="idw", verbose=False).fit(northern)
    (axes,) = sg.plot.maps(model, northern, level=None).axes
    (image,) = axes.images
    west, east, south, north = image.get_extent()
    assert (
        image.origin == "upper" and image.get_array()[:30].mean() > image.get_array()[-30:].mean()
    )
    assert data.sensors["lat"].between(south, north).all()
    assert data.sensors["lon"].between(west, east).all()


def test_dollars_stay_text_and_the_callers_settings_stay(data):
    result = long_table(data.times, [r"$\oops{$"], np.zeros((60, 1)))
    figure = sg.plot.estimates(result)
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert figure.axes[0].get_title("left") == r"$\oops{$"
    assert mpl.rcParams["text.parse_math"]


def test_times_are_drawn_as_the_local_clock_shows_them():
    times = pd.date_range("2024-06-01 12:00", periods=2, freq="h", tz="Asia/Tokyo")
    (line,) = sg.plot.estimates(long_table(times, ["A"], np.zeros((2, 1)))).axes[0].lines
    assert line.get_xdata()[0] == np.datetime64("2024-06-01T12:00")


def test_only_the_gap_and_its_two_ends_are_drawn_as_filled(data):
    values = np.ones_like(data.values)
    values[20:25, 3] = np.nan
    flags = {"estimated": np.isnan(values[..., 0])}
    result = long_table(data.times, data.ids, np.ones((60, 8)), flags=flags)
    (axes,) = sg.plot.gaps(data.with_values(values), result).axes
    assert axes.get_title("left") == "S04"
    assert np.flatnonzero(np.isfinite(axes.lines[1].get_ydata())).tolist() == list(range(19, 26))


def test_an_arrow_points_from_source_to_target(data):
    edges = pd.DataFrame({"source": ["S01"], "target": ["S02"], "probability": [0.9]})
    matrix, chart = sg.plot.graph(data, edges).axes
    assert matrix.images[0].get_array()[1, 0] == 0.9
    arrows, (start, end) = chart.collections[0], data.sensors[["lon", "lat"]].to_numpy()[:2]
    np.testing.assert_allclose(
        [*arrows.X, *arrows.Y, *arrows.U, *arrows.V], [*start, *(end - start)]
    )


def test_an_id_that_is_not_in_the_result_is_named(data):
    with pytest.raises(sg.InputError, match="'B'"):
        sg.plot.forecasts(data, long_table(data.times, ["A"], np.zeros((60, 1))), ids=["B"])


def test_a_figure_shows_itself_in_a_notebook(data):
    assert sg.plot.readings(data)._repr_png_().startswith(b"\x89PNG")


def test_a_map_of_a_period_has_its_mean_and_the_regions_outline(data):
    model = sg.Kriger(method="idw", verbose=False).fit(data)
    grid = sg.Grid.around(data, "10km", region=shapely.Point(2.8, 46.35).buffer(0.3))
    figure = sg.plot.maps(model, data, grid=grid, time="2024-06-01 12:00", per="D", level=None)
    (axes,) = figure.axes
    drawn = axes.images[0].get_array().ravel()
    expected = model.predict(data, grid.places()[~drawn.mask], rows=slice(24), per="all")
    np.testing.assert_allclose(drawn.compressed(), expected["estimate"], atol=1e-4)
    assert drawn.mask[0] and axes.get_title("left").endswith("\n2024-06-01")
    outline = axes.collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(np.hypot(*(outline - (2.8, 46.35)).T), 0.3)
