"""The manual's Python examples and the guides' commands run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import stgraph as sg
from bench.report import refreshed
from stgraph.cli import main
from stgraph.cli.demo import write_examples
from stgraph.data.simulate import dust

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])

# These pages write their own files first, and are followed from top to bottom.
WORKED = [page for page in PAGES if re.search(r"^stgraph demo --guide", page.read_text(), re.M)]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page not in WORKED], ids=name
)
def test_examples_run_beside_the_demo_files(page, tmp_path, monkeypatch):
    write_examples(tmp_path)
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "example"}
    for code in examples(page):
        exec(compile(code, name(page), "exec"), scope)
    assert len(scope) > 2


def follow(page, monkeypatch, capsys):
    """Run a page's commands and Python in order. A text block shows lines of what they print."""
    scope, printed = {"__name__": "example"}, ""
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M):
        if kind == "python":
            exec(compile(block, name(page), "exec"), scope)
        elif kind == "text":
            assert [x for x in block.splitlines() if x not in printed] == [], printed
        elif kind == "sh":
            printed = ""
            for line in block.replace("\\\n", " ").splitlines():
                program, *words = shlex.split(line, comments=True)
                if program == "cd":
                    monkeypatch.chdir(*words)
                    continue
                status = main(words)
                printed += "".join(capsys.readouterr())
                assert (program, status) == ("stgraph", 0), printed


def check_network():
    districts = pd.read_csv("districts.csv", index_col="name")
    grid = sg.Grid.around(sg.read_places("monitors.csv"), region="districts.geojson")
    for district, shape in grid.region.districts("name").items():
        truth = dust(grid.table(grid.sample(shape, 500))).mean(1)
        assert districts.at[district, "estimate"] == pytest.approx(truth.mean(), rel=0.05)
        assert districts.at[district, "n_above"] == pytest.approx((truth > 50).sum(), abs=6)


def check_shop():
    weeks = pd.read_csv("forecast.csv").merge(
        pd.read_csv("plan.csv"), left_on=["time", "sensor"], right_on=["date", "product"]
    )
    relative = weeks["estimate"] / weeks.groupby("sensor")["estimate"].transform("median")
    assert relative[weeks["display"] == 1].mean() > 1.3
    stock = pd.read_csv("stock.csv", index_col="sensor")
    totals = weeks.groupby("sensor")["estimate"].sum()
    pd.testing.assert_series_equal(stock["demand"], totals, check_names=False, atol=0.5)
    assert stock["safety_stock"].between(1, stock["demand"]).all()


@pytest.mark.parametrize("page", WORKED, ids=name)
def test_worked_pages_can_be_followed(page, tmp_path, monkeypatch, capsys):
    if "--guide network" in page.read_text():
        pytest.importorskip("rasterio")
    monkeypatch.chdir(tmp_path)
    follow(page, monkeypatch, capsys)
    if page.parent.name == "guides":
        {"network": check_network, "shop": check_shop}[page.stem]()


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", ["accuracy.md", "faults.md", "performance.md"])
def test_tables_are_those_of_the_stored_results(page):
    text = (ROOT / "docs" / page).read_text()
    assert "<!-- table:" in text and refreshed(text) == text
