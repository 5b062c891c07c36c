"""Models saved in every format so far still open, whole, and give what they gave."""

import io
import re
import zlib

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import stgraph as sg
from stgraph.io.model_file import FORMAT
from tests.saved.cases import HERE, cases

FOLDERS = [HERE / f"format-{number}" for number in range(1, FORMAT + 1)]
CASES = [case for folder in FOLDERS for case in cases(folder)]
TOLERANCE = 1e-4  # of a channel's deviation: float32 sums differ from one processor to the next

# Weights that cannot reach a result. The first scales all edges of a set alike, which cancels in
# their weighted mean. Without content attention, nothing reads the references' embedding.
IDLE = re.compile(r"(weigh\.2|edge_output)\.bias|temporal-only.*(embed_references|reference_norm)")


def differences(case, model):
    """Yields a line for each way in which `model` departs from the record of `case`."""
    record = case.recorded()
    names = set(record) - {"chosen", "validation"}
    for name, table in case.tables(model):
        names.remove(name)
        if len(table) != record[name]["length"]:
            yield f"{name}: {len(table)} rows, not {record[name]['length']}"
            continue
        text = io.StringIO("\n".join(record[name]["rows"]))
        expected = pd.read_csv(text, index_col="row", keep_default_na=False, dtype={"flag": str})
        channel = expected.get("channel", np.zeros(len(expected)))
        for column, wanted in expected.items():
            found = table[column].to_numpy()[expected.index]
            if found.dtype.kind == "f" and len(found):
                deviation = wanted.groupby(channel).transform("std").fillna(0)
                same = np.isclose(found, wanted, rtol=1e-5, atol=TOLERANCE * deviation)
            else:
                same = found == wanted.astype(str)
            if not same.all():
                yield f"{name}, {column}: {found[~same][:3]}, not {wanted[~same].tolist()[:3]}"
    yield from (f"{name} is gone" for name in names)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_format_has_a_model_of_each_job(folder):
    jobs = {case.name.partition("-")[0] for case in cases(folder)}
    assert jobs == {sg.Kriger.job, sg.Forecaster.job, sg.ColdStart.job, sg.Imputer.job}


@pytest.mark.parametrize("job", [sg.Kriger, sg.Forecaster, sg.ColdStart, sg.Imputer])
def test_the_current_format_has_a_model_of_every_method(job):
    own = [case for case in cases(FOLDERS[-1]) if case.name.startswith(job.job)]
    assert {case.options.get("method", "default") for case in own} >= set(job.methods)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_saved_model_gives_its_recorded_results(case):
    model, record = sg.load(case.path, device="cpu"), case.recorded()
    assert model.chosen_ == record["chosen"]
    assert model.validation_ == pytest.approx(record["validation"], nan_ok=True)
    for option, value in case.options.items():
        assert np.array_equal(getattr(model, option), value), option
    assert not list(differences(case, model))


@pytest.mark.parametrize("case", cases(FOLDERS[0]), ids=str)
def test_a_model_of_format_1_can_be_saved_again(case, tmp_path):
    sg.load(case.path, device="cpu").save(tmp_path / "again.stg")
    assert not list(differences(case, sg.load(tmp_path / "again.stg", device="cpu")))


def _write(path, tensors, metadata):
    checksum = zlib.crc32(metadata["tree"].encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].tobytes(), checksum)
    safetensors.numpy.save_file(tensors, path, metadata | {"crc32": f"{checksum:08x}"})


def _weights(case):
    """The names of the network's weights in the file, without its scaling and its leads."""
    with safetensors.safe_open(case.path, "np") as file:
        mark = "/network/" if case.folder == FOLDERS[0] else "/weights/"
        names = [name for name in file.keys() if mark in name]  # noqa: SIM118
    return [name for name in names if not re.search("/profile/|/leads$", name)]


def _shows_its_network(case):
    return "classical" not in case.name if case.folder == FOLDERS[0] else "network" in case.name


@pytest.mark.parametrize(
    "case", [case for case in CASES if _shows_its_network(case) and _weights(case)], ids=str
)
def test_spoiling_any_weight_changes_the_results(case, tmp_path):
    tensors, path = safetensors.numpy.load_file(case.path), tmp_path / "spoilt.stg"
    with safetensors.safe_open(case.path, "np") as file:
        metadata = file.metadata()

    def noticed(changes):
        _write(path, tensors | changes, metadata)
        return any(differences(case, sg.load(path, device="cpu")))

    assert not noticed({})
    rng, unnoticed = np.random.default_rng(0), []
    for name in _weights(case):
        spoilt = tensors[name] + rng.normal(size=tensors[name].shape)
        if not noticed({name: np.asarray(spoilt, tensors[name].dtype)}):
            unnoticed.append(name)
    assert not [name for name in unnoticed if not IDLE.search(f"{case.name}{name}")]


@pytest.mark.parametrize(
    "name",
    ["krige", pytest.param("kits-paper", id="krige-paper"), "forecast", "coldstart", "impute"],
)
def test_the_plainest_models_of_format_1_give_their_last_rows(name):
    """These five are not in the manifest: each has a CSV of its last rows, at level 80."""
    folder = FOLDERS[0]
    data = sg.read(folder / "readings.csv", sensors=folder / "sensors.csv")
    model = sg.load(folder / f"{name}.stg", device="cpu")
    asks = {"krige": {"at": folder / "places.csv"}, "coldstart": {"ids": ["S02"]}}
    table = model.predict(data, **asks.get(model.job, {}), level=80)
    table = table[table["flag"] != ""] if model.job == "impute" else table
    found = table.tail(12).astype({"time": str}).reset_index(drop=True)
    expected = pd.read_csv(folder / f"{name}.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=0, atol=4e-4)
