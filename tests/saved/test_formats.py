"""Models saved in every format so far still open, and give what they gave."""

from pathlib import Path

import pandas as pd
import pytest

from stgraph.io.model_file import FORMAT
from tests.saved.make import predict

HERE = Path(__file__).parent


def test_every_format_has_its_models():
    for number in range(1, FORMAT + 1):
        saved = {path.stem for path in HERE.glob(f"format-{number}/*.stg")}
        assert saved >= {"krige", "forecast", "coldstart", "impute"}


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("format-*/*.stg")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_saved_model_gives_its_recorded_result(path):
    expected = pd.read_csv(path.with_suffix(".csv"), keep_default_na=False)
    found = predict(path.parent, path.stem)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=0, atol=4e-4)
