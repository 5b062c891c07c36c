"""A layer imports only from those below it."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "stgraph"
LAYERS = [  # from the bottom up; the members of one layer may use each other
    {"errors", "space", "native"},
    {"graph"},
    {"reference"},
    {"ops"},
    {"nn"},
    {"models"},
    {"io", "data", "faults", "baselines", "training"},
    {"core"},
    {"jobs"},
    {"plot"},
    {"report"},
    {"cli"},
    {"__init__", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imports(path):
    """What a file imports from stgraph, as lists of names below the package."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, *rest = f"{prefix}{alias.name}".split(".")
                if top == "stgraph" and rest != ["__version__"]:
                    yield rest


def test_imports_point_downward():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for names in imports(path):
            # The package itself and its public names reach as high as the jobs.
            needed = LEVEL.get(names[0] if names else "", LEVEL["jobs"])
            if needed > LEVEL[own]:
                upward.append(f"{path.relative_to(PACKAGE)} imports stgraph.{'.'.join(names)}")
    assert not upward


def test_models_do_not_import_each_other():
    for path in (PACKAGE / "models").glob("[a-z]*.py"):
        others = [names[1] for names in imports(path) if names[0] == "models"]
        assert all(path.stem.startswith(other) for other in others), path.name


def test_only_the_binding_knows_python_and_nothing_native_knows_torch():
    for path in (PACKAGE.parent / "csrc").rglob("*.*"):
        includes = " ".join(x for x in path.read_text("utf-8").splitlines() if "#include" in x)
        assert "torch/" not in includes and "ATen" not in includes, path
        assert ("pybind11" in includes) == (path.parent.name == "python"), path


@pytest.mark.parametrize(
    ("module", "absent"), [("stgraph.ops", "pandas scipy torch._dynamo"), ("stgraph.cli", "torch")]
)
def test_light_imports(module, absent):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not set(absent.split()) & set(loaded)
