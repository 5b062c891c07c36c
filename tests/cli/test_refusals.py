"""Bad input gets one line, before any training, and changes no file."""

import sys
from pathlib import Path

import pandas as pd
import pytest

KRIGE = "krige r.csv --sensors s.csv"
FORECAST = "forecast r.csv --horizon 3"
COLDSTART = "coldstart r.csv --sensors s.csv --horizon 3 --out a.csv"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("forecast none.csv --horizon 3 --out a.csv", "none.csv"),
        ("forecast r.csv --out a.csv", "--horizon"),
        ("forecast r.csv --horizon 0 --out a.csv", "--horizon must"),
        (FORECAST, "nothing to write"),
        (f"{FORECAST} --out a.xlsx", "a.xlsx"),
        (f"{FORECAST} --out nowhere/a.csv", "nowhere/a.csv"),
        (f"{FORECAST} --out .", "cannot write"),
        (f"{FORECAST} --out a.csv --report a.pdf", ".html"),
        (f"{FORECAST} --out ./r.csv", "input r.csv"),
        (f"{FORECAST} --save r.csv", "input r.csv"),
        (f"{FORECAST} --out a.csv --checkpoint r.csv", "input r.csv"),
        ("forecast 'r.*' --horizon 3 --out r.csv", "input r.csv"),
        (f"{FORECAST} --out a.csv --graph-out a.csv", "file of --out"),
        (f"{FORECAST} --out a.csv --level 0.9", "--level"),
        (f"{FORECAST} --out a.csv --max-time 0", "--max-time"),
        (f"{FORECAST} --out a.csv --method magic", "--method"),
        (f"{FORECAST} --out a.csv --device tpu", "--device"),
        (f"{FORECAST} --out a.csv --where unit", "NAME=VALUE"),
        (f"{FORECAST} --out a.csv --missing 0,999", "one number or two"),
        (f"{FORECAST} --out a.csv --model s.csv", "s.csv"),
        (f"{FORECAST} --graph-out g.csv --method seasonal", "--graph-out"),
        (f"{FORECAST} --graph-out g.csv --without graph", "--graph-out"),
        (f"{FORECAST} --save m.stg --level 90", "--level needs"),
        (f"{KRIGE} --out a.csv", "--at"),
        (f"{KRIGE} --at p.csv --out p.csv", "input p.csv"),
        (f"{KRIGE} --at none.csv --out a.csv", "none.csv"),
        (f"{KRIGE} --at p.csv --out a.tif", ".geojson"),
        (f"{KRIGE} --at p.csv --out a.csv --covariates slope", "slope"),
        (f"{KRIGE} --at p.csv --out a.csv --first 2030-01-01", "--first"),
        (f"{KRIGE} --at p.csv --out a.csv --crs EPSG:32631", "--crs"),
        (f"{KRIGE} --at p.csv --grid 2km --out a.tif", "not both"),
        (f"{KRIGE} --grid 2km --out a.csv", ".tif"),
        (f"{KRIGE} --grid 1m --out a.tif", "--grid 1m"),
        (f"{KRIGE} --grid 2km --out a.tif --covariates elevation", "elevation"),
        (f"{KRIGE} --grid 2km --out a.tif --method kits-paper", "kits-paper"),
        ("krige r.csv --at p.csv --out a.csv", "--sensors"),
        (f"{FORECAST} --out a.csv --at 2024-06-02", "--at needs"),
        (f"{FORECAST} --graph-out g.csv --at 2030-01-01", "--at must"),
        (f"{COLDSTART} --ids S01,S99", "S99"),
        (f"{COLDSTART} --ids S01 --origin 02/06/2024", "--origin"),
        (f"evaluate {KRIGE} --hidden S99", "S99"),
        (f"evaluate {FORECAST} --test 20", "--test"),
        (f"evaluate {FORECAST} --resume", "--checkpoint"),
        ("evaluate coldstart r.csv --sensors s.csv --horizon 3 --history few", "--history"),
    ],
)
def test_bad_input(refused, line, words):
    pd.read_csv("s.csv").head(12).to_csv("s.csv", index=False)
    refused(line, words)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("krig", "krig"),
        ("forecast", "READINGS"),
        (f"{FORECAST} --horizont 3", "--horizon"),
        (f"{FORECAST} --level high", "--level"),
        (f"{COLDSTART} --ids ''", "--ids"),
    ],
)
def test_a_bad_command_line(refused, line, words):
    refused(line, words, "--help", status=2)


def test_a_link_to_an_input_is_an_input(refused):
    Path("soft.csv").symlink_to("r.csv")
    Path("hard.csv").hardlink_to("r.csv")
    for name in ("soft.csv", "hard.csv"):
        refused(f"{FORECAST} --out {name}", "input r.csv")


def test_places_must_match_the_sensors(refused):
    places = pd.read_csv("p.csv")
    places.drop(columns="elevation").to_csv("flat.csv", index=False)
    places.rename(columns={"lat": "y", "lon": "x"}).to_csv("plane.csv", index=False)
    refused(f"{KRIGE} --at flat.csv --covariates elevation --out a.csv", "elevation")
    refused(f"{KRIGE} --at plane.csv --out a.csv", "lat")
    places.rename(columns={"lat": "Breite", "lon": "Länge"}).to_csv("de.csv", index=False)
    refused(f"{KRIGE} --at de.csv --out a.csv", "de.csv", "lat,lon", "'Breite'")


def test_a_raster_cannot_follow_edges(refused):
    Path("e.csv").write_text("source,target\nS01,S02\n")
    refused(f"{KRIGE} --edges e.csv --grid 20km --out a.tif", "no edges")


def test_a_missing_extra_is_named(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    refused(f"{KRIGE} --grid 20km --out a.tif", "stgraph[geotiff]")


def test_flags_that_a_saved_model_would_ignore(stgraph, refused):
    stgraph(f"{FORECAST} --method last-value --save m.stg")
    saved = "forecast r.csv --model m.stg --out a.csv"
    refused(f"{saved} --horizon 5", "--horizon 3")
    for flags in ("--method default", "--steps 5", "--seed 1", "--max-time 9", "--resume"):
        refused(f"{saved} {flags}", flags.split()[0])
    refused(f"{saved} --save n.stg", "--save")
    refused("impute r.csv --model m.stg --out a.csv", "stgraph forecast")


def test_the_demo_keeps_files_that_were_edited(refused):
    Path("stgraph-demo").mkdir()
    Path("stgraph-demo/sensors.csv").write_text("mine")
    refused("demo", "sensors.csv")
