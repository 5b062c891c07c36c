import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stgraph as sg

JOBS = {
    "krige": "krige r.csv --sensors s.csv --at p.csv",
    "forecast": "forecast r.csv --horizon 4",
    "coldstart": "coldstart r.csv --sensors s.csv --ids S13 --horizon 4",
    "impute": "impute r.csv --sensors s.csv",
}
ROWS = {"krige": 120 * 3, "forecast": 4 * 12, "coldstart": 4, "impute": 120 * 12}


@pytest.mark.parametrize("job", JOBS)
def test_a_saved_model_repeats_the_fit_s_result(stgraph, job):
    ran = stgraph(f"{JOBS[job]} --steps 2 --level 80 --out a.csv --save m.stg")
    assert "Validation" in ran.err and ran.out == ""
    ran = stgraph(f"{JOBS[job]} --model m.stg --level 80 --out b.parquet")
    assert "Validation" not in ran.err
    first, again = pd.read_csv("a.csv"), pd.read_parquet("b.parquet")
    assert list(first) == list(again) == ["time", "sensor", "estimate", "lower", "upper", "flag"]
    assert len(first) == ROWS[job]
    np.testing.assert_allclose(first.iloc[:, 2:5], again.iloc[:, 2:5], atol=1e-4)
    assert {path.name for path in Path().iterdir()} == {
        *("r.csv", "s.csv", "p.csv", "a.csv", "b.parquet", "m.stg")
    }


@pytest.mark.parametrize(
    ("job", "method"),
    [
        ("krige --hidden S02,S05 --test 0.3", "idw"),
        ("krige --hidden 0.25", "nearest"),
        ("forecast --horizon 3", "last-value"),
        ("coldstart --horizon 3 --new S01,S02 --history 0,2", "shifted-mean"),
        ("impute", "linear"),
        ("impute --new S01,S02 --window 8", "shifted-mean"),
    ],
)
def test_evaluate_prints_only_json_on_standard_output(stgraph, job, method):
    scores = json.loads(
        stgraph(f"evaluate {job} r.csv --sensors s.csv --method {method} --json").out
    )
    errors = {row["method"]: row["MAE"] for row in scores["scores"]}
    assert scores["method"] == method and len(errors) > 2 and errors[method] > 0


def test_the_command_gives_what_python_gives(stgraph):
    stgraph(
        f"{JOBS['krige']} --method idw --first '2024-06-02 03:00' --last 2024-06-03 --out a.csv"
    )
    data = sg.read("r.csv", sensors="s.csv")
    whole = sg.Kriger(method="idw", verbose=False).fit(data).predict(data, at="p.csv")
    wanted = whole[whole["time"].between("2024-06-02 03:00", "2024-06-03 23:00")]
    np.testing.assert_allclose(pd.read_csv("a.csv")["estimate"], wanted["estimate"], atol=1e-4)


def test_geojson_holds_the_places(stgraph):
    stgraph(f"{JOBS['krige']} --method idw --last 2024-06-01T00:00 --out a.geojson")
    features = json.loads(Path("a.geojson").read_text())["features"]
    points = [feature["geometry"]["coordinates"] for feature in features]
    assert points == pd.read_csv("p.csv")[["lon", "lat"]].to_numpy().tolist()


@pytest.mark.parametrize("block", [10**6, 20])
def test_a_raster_holds_the_estimates_at_its_cell_centres(stgraph, monkeypatch, block):
    rasterio, xarray = pytest.importorskip("rasterio"), pytest.importorskip("xarray")
    monkeypatch.setattr("stgraph.jobs.kriging.raster.VALUES_PER_BLOCK", block)
    stgraph("krige r.csv --sensors s.csv --steps 2 --save m.stg")
    command = "krige r.csv --sensors s.csv --model m.stg --grid 25km --level 80"
    for name in ("a.tif", "a.nc"):
        stgraph(f"{command} --first '2024-06-05 17:00' --out {name}")
    with rasterio.open("a.tif") as raster, xarray.open_dataset("a.nc") as file:
        bands = raster.read().reshape(3, 7, -1)
        lon, lat = raster.xy(*np.indices(raster.shape).reshape(2, -1))
        stored = file[["estimate", "lower", "upper"]].to_array().values.reshape(3, 7, -1)
    places = pd.DataFrame({"lat": lat, "lon": lon})
    found = sg.load("m.stg").estimate(sg.read("r.csv", sensors="s.csv"), at=places, level=80)
    wanted = np.array([found.estimate, found.lower, found.upper])[:, -7:]
    np.testing.assert_allclose(stored, wanted, atol=1e-3)
    np.testing.assert_allclose(bands, np.where(found.unsupported[-7:], np.nan, wanted), atol=1e-3)


def test_the_learned_graph_and_the_references_are_written(stgraph):
    stgraph(f"{JOBS['forecast']} --steps 2 --graph-out g.csv --restart-out w.csv")
    assert list(pd.read_csv("g.csv")) == ["source", "target", "probability"]
    assert len(pd.read_csv("g.csv")) == 12 * 11 and len(pd.read_csv("w.csv")) == 12
    stgraph(f"{JOBS['forecast']} --steps 2 --save m.stg --graph-out g.csv --at 2024-06-03T05:00")
    wanted = sg.load("m.stg").graph(sg.read("r.csv"), at="2024-06-03 05:00")
    np.testing.assert_allclose(pd.read_csv("g.csv")["probability"], wanted["probability"], 1e-6)
    stgraph(f"{JOBS['coldstart']} --method shifted-mean --origin 2024-06-04 --references-out c.csv")
    references = pd.read_csv("c.csv", parse_dates=["end"])
    assert set(references["sensor"]) == {"S13"} and references["end"].max() <= pd.Timestamp(
        2024, 6, 4
    )


def test_too_few_rows_for_a_graph(stgraph):
    pd.read_csv("r.csv").head(12).to_csv("r.csv", index=False)
    assert "too few" in stgraph(f"{JOBS['forecast']} --graph-out g.csv", status=1).err


def test_what_is_suspect_is_a_warning(stgraph):
    table = pd.read_csv("r.csv")
    table.loc[5:9, "S03"] = -999
    table.to_csv("r.csv", index=False)
    assert "--missing -999" in stgraph(f"{JOBS['forecast']} --method last-value --out a.csv").err


def test_ctrl_c_keeps_the_best_model_and_resume_finishes_the_fit(stgraph, monkeypatch):
    from stgraph.training.learner import Learner

    command, step = f"{JOBS['forecast']} --method tpgcn --steps 6", Learner.step

    def interrupted(self, batch, number, progress):
        if number == 4:
            raise KeyboardInterrupt
        return step(self, batch, number, progress)

    stgraph(f"{command} --out whole.csv")
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", interrupted)
        ran = stgraph(f"{command} --out a.csv --save m.stg", status=130)
    assert "--resume" in ran.err and Path("a.csv.checkpoint").exists()
    assert sg.load("m.stg").interrupted_ and len(pd.read_csv("a.csv")) == ROWS["forecast"]
    stgraph(f"{command} --out a.csv --resume")
    assert Path("a.csv").read_text() == Path("whole.csv").read_text()
    assert not Path("a.csv.checkpoint").exists()


def test_ctrl_c_in_the_report_s_fit_leaves_its_scores_out(stgraph, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    stgraph(f"{JOBS['forecast']} --steps 2 --save m.stg")
    monkeypatch.setattr("stgraph.training.learner.Learner.step", interrupted)
    ran = stgraph("forecast r.csv --model m.stg --report a.html", status=130)
    assert "no held-out scores" in ran.err and Path("a.html").exists()


def test_only_rank_0_prints_and_writes(stgraph, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    ran = stgraph(f"{JOBS['krige']} --method idw --out a.csv --save m.stg --report a.html")
    assert ran.out == ran.err == "" and len(list(Path().iterdir())) == 3


def test_the_demo_leaves_a_map_and_examples_that_work(stgraph, monkeypatch):
    monkeypatch.setattr("stgraph.cli.demo._STEPS", 2)
    shown = stgraph("demo").out
    assert "simulated" in shown and "kriging" in shown
    assert Path("stgraph-demo/map.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.chdir("stgraph-demo")
    stgraph(shown.splitlines()[-1].replace("stgraph", "") + " --method idw")
    assert len(pd.read_csv("estimates.csv")) == 336 * 8


def test_evaluate_prints_the_model_s_scores_per_horizon(stgraph):
    lines = stgraph("evaluate forecast r.csv --horizon 3 --method last-value").out.splitlines()
    table = lines[lines.index("Horizons") + 1 :][:4]
    assert [line.split()[0] for line in table] == ["horizon", "1", "2", "3"]


def test_the_flags_of_a_result_reach_predict(stgraph):
    flags = "--point median --level 80 --quantiles 0.1,0.9 --above 15 --per 2 --by all --stat sum"
    stgraph(f"{JOBS['forecast']} --method last-value --limits 0,none {flags} --out a.csv")
    table = pd.read_csv("a.csv")
    assert " ".join(table) == "time sensor estimate lower upper q0.1 q0.9 n_above flag"
    assert set(table["sensor"]) == {"all"} and table["upper"].equals(table["q0.9"])


def test_evaluate_takes_a_date_and_folds_and_writes_every_cell(stgraph):
    start = pd.read_csv("r.csv").iloc[100, 0]
    line = f"evaluate krige r.csv --sensors s.csv --method idw --test '{start}' --folds 2"
    assert stgraph(f"{line} --out cells.csv").out.startswith("2 fits")
    cells = pd.read_csv("cells.csv")
    assert cells["time"].min() == start and {"idw", "kriging"} < set(cells["method"])


def test_a_model_that_cannot_be_saved_still_writes_its_result(stgraph, folder, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("safetensors.torch.save", full)
    ran = stgraph(f"{JOBS['forecast']} --method last-value --save m.stg --out a.csv", status=1)
    assert "cannot write m.stg: No space" in ran.err and len(pd.read_csv("a.csv"))
    assert not (folder / "m.stg").exists()


def test_a_saved_model_takes_another_precision(stgraph):
    stgraph(f"{JOBS['forecast']} --method last-value --save m.stg --out a.csv")
    stgraph("forecast r.csv --model m.stg --precision float32 --out b.csv")
    assert pd.read_csv("b.csv").equals(pd.read_csv("a.csv"))


def test_a_flag_may_repeat_the_one_name_that_python_saved(stgraph):
    model = sg.Kriger(method="universal-kriging", covariates="elevation", verbose=False)
    model.fit(sg.read("r.csv", sensors="s.csv")).save("m.stg")
    stgraph(
        "krige r.csv --sensors s.csv --at p.csv --model m.stg --covariates elevation --out o.csv"
    )
    assert len(pd.read_csv("o.csv")) == 120 * 3
