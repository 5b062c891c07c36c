import base64
import json
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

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
        ("forecast --horizon 4 --steps 2", [NAMES["S01"], "most probable links"]),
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
