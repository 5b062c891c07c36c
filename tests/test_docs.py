"""The manual's Python examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from bench.report import refreshed
from stgraph.cli.demo import write_examples

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_examples_run_beside_the_demo_files(page, tmp_path, monkeypatch):
    write_examples(tmp_path)
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "example"}
    for code in examples(page):
        exec(compile(code, name(page), "exec"), scope)
    assert len(scope) > 2


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", ["accuracy.md", "performance.md"])
def test_tables_are_those_of_the_stored_results(page):
    text = (ROOT / "docs" / page).read_text()
    assert "<!-- table:" in text and refreshed(text) == text
