"""The tables of time and memory."""

import pandas as pd

from bench.harness.summary import RESULTS, summarise
from bench.tables.registry import stored, table


@table
def ops() -> pd.DataFrame:
    """Of each op's and setting's rows above 0.2 ms, where a call's own cost no longer counts."""
    found = []
    for path in sorted(RESULTS.glob("op-*-cpu.csv"), key=lambda path: path.stem[:-3]):
        timings, (op, *setting) = pd.read_csv(path), path.stem.split("-")[1:-1]
        rows = summarise(timings).query("ms > 0.2").dropna(subset="speed-up")
        gain = rows["speed-up"]
        weak = (gain < 2) & ~(rows["ms"] <= 1.3 * rows["floor ms"])
        gains = {"least": gain.min(), "median": gain.median(), "most": gain.max()}
        name = f"[{', '.join([op, *setting])}](../bench/results/{path.name})"
        found.append({"op": name, "rows": len(rows), **gains, "weak rows": int(weak.sum())})
    return pd.DataFrame(found)


@table
def steps() -> pd.DataFrame:
    paths = sorted(RESULTS.glob("step-*-cpu.csv"))
    rows = pd.concat(pd.read_csv(path).assign(model=path.stem.split("-")[1]) for path in paths)
    wide = rows.pivot_table(["median_ms", "peak_mb"], ["model", "case", "precision"], "variant")
    ms, memory = wide["median_ms"], wide["peak_mb"]
    columns = {
        "ms": ms["stgraph"],
        "plain ms": ms["plain"],
        "speed-up": ms["plain"] / ms["stgraph"],
        "over compiled": ms.reindex(columns=["compiled"])["compiled"] / ms["stgraph"],
        "peak MB": memory["stgraph"],
        "plain MB": memory["plain"],
    }
    return pd.DataFrame(columns).reset_index()


def _measured(name: str) -> pd.DataFrame:
    """The columns before those that describe the machine."""
    return stored(name).loc[:, :"hardware"].drop(columns="hardware")


@table
def jobs() -> pd.DataFrame:
    return _measured("jobs").dropna(subset="size").drop(columns="command")


@table
def commands() -> pd.DataFrame:
    return stored("jobs").dropna(subset="command")[["job", "command"]].set_axis(["", "s"], axis=1)


@table
def kriging_scale() -> pd.DataFrame:
    return _measured("kriging").rename(columns=lambda name: name.replace("_", " "))


@table
def reading() -> pd.DataFrame:
    rows = stored("reading")[["layout", "readings", "stgraph_s", "pyarrow_s", "ratio"]]
    return rows.astype({"readings": float}).rename(columns=lambda name: name.replace("_", " "))


def _scale(part: str) -> pd.DataFrame:
    rows = stored("scale").astype({"sensors": float, "rows": float})
    return rows[rows["part"] == part].drop(columns="part")


@table
def growth() -> pd.DataFrame:
    rows = _scale("growth")
    cell = "{0[fit s]:.1f} + {0[predict s]:.2f} s, {0[peak MB]:,.0f} MB".format
    wide = rows.assign(cost=rows.apply(cell, axis=1)).pivot(
        index=["rows", "sensors", "readings MB"], columns="job", values="cost"
    )
    return wide.reset_index()[["sensors", "rows", "readings MB", *wide.columns]]


@table
def time_limit() -> pd.DataFrame:
    return _scale("time-limit").pivot_table("fit wall s", "sensors", "job").reset_index()


@table
def large_jobs() -> pd.DataFrame:
    rows = pd.concat(_scale(x).assign(part=x) for x in ("filling", "attributes", "followers"))
    return rows[["part", "sensors", "rows", "fit s", "predict s", "peak MB", "found"]]


@table
def candidates() -> pd.DataFrame:
    return stored("candidates").astype({"sensors": float})
