import base64
import json
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

import stgraph as sg
from stgraph.report.findings import FLAGS

NAMES = {"S01": "<script>alert(1)</script>", "S13": r"$\oops{$ =1+1 北京", "P01": '"><b>$x$'}


class Page(HTMLParser):
    """A page's tags, its text, and the text inside each of its pictures."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.pictures = set(), "", []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                svg = base64.b64decode(
                    value.removeprefix("data:image/svg+xml;base64,"), validate=True
                )
                self.pictures.append("".join(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("job", "drawn"),
    [
        ("krige --at p.csv --method kriging", ["Uncertainty", NAMES["P01"]]),
        ("forecast --horizon 4 --method tpgcn --steps 2", [NAMES["S01"], "most probable links"]),
        ("coldstart --horizon 4 --method shifted-mean", [NAMES["S13"], "References of"]),
        ("impute --method shifted-mean", ["Filled", "References of"]),
    ],
)
def test_the_page_stands_alone_and_keeps_text_as_text(stgraph, job, drawn):
    pd.read_csv("r.csv").rename(columns=NAMES).to_csv("r.csv", index=False)
    for name in ("s.csv", "p.csv"):
        pd.read_csv(name).replace(NAMES).to_csv(name, index=False)
    assert "Glyph" not in stgraph(f"{job} r.csv --sensors s.csv --report a.html").err
    page = Page("a.html")
    assert not page.tags & {"script", "b", "link", "iframe"}
    assert NAMES["S01"] in page.text and "Coverage of the 90% intervals" in page.text
    assert [text for text in drawn if text not in "".join(page.pictures)] == []


def test_the_page_shows_the_held_out_figures(stgraph):
    command = "evaluate krige r.csv --sensors s.csv --method idw --level 80"
    measured = json.loads(stgraph(f"{command} --json --report a.html").out)
    text = Page("a.html").text
    assert f"Coverage of the 80% intervals{measured['coverage']:.1f}%" in text
    assert all(f"{row['MAE']:#.3g}" in text for row in measured["scores"])


def test_too_little_data_for_a_test_still_gives_a_page_that_says_so(stgraph):
    pd.read_csv("r.csv").head(5).iloc[:, :3].to_csv("r.csv", index=False)
    assert "no held-out scores" in stgraph("forecast r.csv --horizon 3 --report a.html").err
    text = Page("a.html").text
    assert "No held-out test was run" in text and "Coverage of" not in text


KRIGE = "krige r.csv --sensors s.csv --method kriging --report a.html"


def test_the_map_is_of_the_times_asked_for_with_the_unit_and_the_limit(stgraph):
    asked = "--first 2024-06-02 --last 2024-06-02T15:00 --above 15 --quantiles 0.9 --unit °C"
    stgraph(f"{KRIGE} --at p.csv {asked}")
    page = Page("a.html")
    for text in ("2024-06-02 15:00", "Estimated value (°C)", "above 15 °C", "0.9 quantile"):
        assert text in page.pictures[0]
    assert "Limit: 15" in page.pictures[1] and "Bias" in page.text
    assert "2024-06-02 to 2024-06-02 15:00" in page.text
    assert "method=kriging" in page.text and "stgc" not in page.text


def test_the_page_lists_periods_with_their_flags_and_maps_the_last_whole_one(stgraph):
    stgraph(f"{KRIGE} --at p.csv --per 2D --out a.csv")
    page = Page("a.html")
    assert "2024-06-03 to 2024-06-04" in page.pictures[0]
    assert "3 of\n  9 values cover only a part" in page.text
    assert all(f"{value:#.4g}" in page.text for value in pd.read_csv("a.csv")["estimate"])


def test_districts_are_drawn_and_named_as_text(stgraph):
    ring = [[2.2, 46.1], [3.2, 46.1], [3.2, 46.6], [2.2, 46.1]]
    shape = {"type": "Polygon", "coordinates": [ring]}
    feature = {"type": "Feature", "properties": {"name": NAMES["P01"]}, "geometry": shape}
    Path("d.geojson").write_text(json.dumps(feature))
    stgraph(f"{KRIGE} --region d.geojson --by name --per all")
    page = Page("a.html")
    assert NAMES["P01"] in page.pictures[0] and NAMES["P01"] in page.text and "b" not in page.tags


def test_the_header_has_the_blend_and_the_page_names_a_stuck_sensor(folder):
    data = sg.simulate_network(sensors=7, steps=200, gaps=False)[0]
    data.values[100:, 2] = data.values[100, 2]
    with pytest.warns(sg.DataWarning):
        model = sg.Kriger(steps=0, verbose=False).fit(data)
    sg.write_report("a.html", model, data)
    page = Page("a.html")
    assert f"method: default ({model.chosen_}" in page.text
    assert all(f"{weight:.0%}" in page.text for weight in model.weights_.values())
    assert model.method_class("idw").summary[1:] in page.text
    assert "1 sensor looks faulty" in page.text and "Suspect sensor" in page.pictures[0]


def test_a_stale_forecast_is_explained(stgraph):
    readings = pd.read_csv("r.csv")
    readings.loc[20:, "S02"] = None
    readings.to_csv("r.csv", index=False)
    job = "coldstart r.csv --sensors s.csv --ids S02 --horizon 4 --method shifted-mean"
    stgraph(f"{job} --report a.html")
    assert f"{FLAGS['stale']} (flag: stale)" in Page("a.html").text
