"""The manual's tables, each made from the stored results."""

from collections.abc import Callable

import pandas as pd

from bench.harness.summary import RESULTS, summarise

TABLES: dict[str, Callable[[], pd.DataFrame]] = {}


def table(make: Callable[[], pd.DataFrame]) -> Callable[[], pd.DataFrame]:
    TABLES[make.__name__.replace("_", "-")] = make
    return make


def _read(name: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{name}.csv")


def _wide(
    rows: pd.DataFrame, values: str, index: str, columns: str, digits: int = 4
) -> pd.DataFrame:
    """Means to `digits` significant digits, best row first."""
    wide = rows.pivot_table(values, index, columns)
    wide = wide.loc[wide.rank(pct=True).mean(axis=1).sort_values(kind="stable").index]
    return wide.map(f"{{:#.{digits}g}}".format, na_action="ignore").reset_index()


def _fits(rows: pd.DataFrame, keys: list[str], coverage: str = "coverage_90") -> pd.DataFrame:
    """What each fit chose, covered and cost."""
    fits = rows.dropna(subset="chosen").groupby(keys)
    columns = {
        "used": fits["chosen"].agg(lambda names: ", ".join(dict.fromkeys(names))),
        "90% covers": fits[coverage].mean().map("{:.1f}".format),
        **({"steps": fits["steps"].mean()} if "steps" in rows else {}),
        "CPU s": fits["cpu_s"].mean(),
        "wall s": fits["wall_s"].mean(),
        "threads": fits["threads"].max(),
    }
    return pd.DataFrame(columns).reset_index()


@table
def kriging() -> pd.DataFrame:
    return _wide(_read("accuracy-kriging"), "MAE", "method", "data")


@table
def kriging_fits() -> pd.DataFrame:
    return _fits(_read("accuracy-kriging"), ["method", "data"], "coverage")


@table
def forecasting() -> pd.DataFrame:
    rows = _read("accuracy-forecasting-origins").query("data != 'hospital-last-year'")
    errors = rows.pivot_table("MAE", "data", "method")
    own = rows[rows["method"] == "default"].groupby("data")
    lightgbm, chronos = (_read(f"accuracy-{x}").set_index("data") for x in ("lightgbm", "chronos"))
    columns = {
        **{name: errors[name] for name in ("default", "network", "trees", "smoothing")},
        "LightGBM": lightgbm["MAE"],
        "Chronos-2": chronos["MAE"],
        "interval score": own["interval_score"].mean(),
        "Chronos-2's": chronos["interval_score"],
    }
    table = pd.DataFrame(columns).map(
        lambda x: f"{x:,.0f}" if x >= 1000 else f"{x:#.4g}", na_action="ignore"
    )
    costs = {"CPU s": own["cpu_s"].mean(), "LightGBM's": lightgbm["cpu_s"]}
    return table.assign(**costs).reset_index(names="data")


@table
def hospital() -> pd.DataFrame:
    rows = _read("accuracy-forecasting-origins").query("data == 'hospital-last-year'")
    return rows.groupby("method", as_index=False)["MASE"].mean().sort_values("MASE")


@table
def traffic() -> pd.DataFrame:
    rows = _read("accuracy-forecasting").query("dataset == 'metr-la'")
    own = rows["chosen"].notna() | (rows["run"] == "metr-la")
    return rows[own].sort_values("MAE")[["run", "method", "MAE", "RMSE", "MAPE", "WAPE"]]


@table
def exchange() -> pd.DataFrame:
    rows = _read("accuracy-forecasting").query("dataset == 'exchange-rate'")
    return _wide(rows, "RSE", "method", "horizon", digits=3)


@table
def forecasting_fits() -> pd.DataFrame:
    return _fits(_read("accuracy-forecasting"), ["run"])


def _cold() -> pd.DataFrame:
    rows = _read("accuracy-coldstart")
    return rows.assign(
        column=rows["data"].str.removesuffix("-temperature-grid") + " " + rows["task"]
    )


@table
def coldstart() -> pd.DataFrame:
    return _wide(
        _cold().query("row in ('classical', 'default', 'paper')"), "RMSE", "method", "column"
    )


@table
def coldstart_fits() -> pd.DataFrame:
    return _fits(_cold().query("row in ('default', 'paper')"), ["row", "column"])


@table
def coldstart_shares() -> pd.DataFrame:
    rows = _cold().query("row == 'shares' and method != 'network'")
    return rows.pivot_table("RMSE", ["column", "method"], "known").reset_index()


@table
def coldstart_ablations() -> pd.DataFrame:
    rows = _cold().query("row not in ('classical', 'default', 'paper', 'shares')")
    return _wide(rows, "RMSE", "row", "column")


@table
def launches() -> pd.DataFrame:
    rows = _read("accuracy-launches").query("known")
    return _wide(
        rows.assign(shown=rows["shown"].map("{} weeks shown".format)), "WAPE", "method", "shown", 3
    )


@table
def imputation() -> pd.DataFrame:
    return _wide(
        _read("accuracy-imputation").query("row in ('default', 'paper')"), "MAE", "method", "data"
    )


@table
def honesty() -> pd.DataFrame:
    rows = _read("accuracy-honesty").set_index(["job", "data"]).sort_index()
    table = rows.map("{:.1f}".format, na_action="ignore").reset_index()
    return table.rename(columns=lambda name: name.replace("_", " "))


@table
def imputation_fits() -> pd.DataFrame:
    return _fits(_read("accuracy-imputation").query("row in ('default', 'paper')"), ["row", "data"])


@table
def ops() -> pd.DataFrame:
    """Of each op's and setting's rows above 0.2 ms, where a call's own cost no longer counts."""
    found = []
    for path in sorted(RESULTS.glob("op-*-cpu.csv"), key=lambda path: path.stem[:-3]):
        stored, (op, *setting) = pd.read_csv(path), path.stem.split("-")[1:-1]
        rows = summarise(stored).query("ms > 0.2").dropna(subset="speed-up")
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
    return _read(name).loc[:, :"hardware"].drop(columns="hardware")


@table
def jobs() -> pd.DataFrame:
    return _measured("jobs").dropna(subset="size").drop(columns="command")


@table
def commands() -> pd.DataFrame:
    return _read("jobs").dropna(subset="command")[["job", "command"]].set_axis(["", "s"], axis=1)


@table
def kriging_scale() -> pd.DataFrame:
    return _measured("kriging").rename(columns=lambda name: name.replace("_", " "))


@table
def reading() -> pd.DataFrame:
    rows = _read("reading")[["layout", "readings", "stgraph_s", "pyarrow_s", "ratio"]]
    return rows.astype({"readings": float}).rename(columns=lambda name: name.replace("_", " "))


@table
def faults() -> pd.DataFrame:
    rows = _read("accuracy-faults").sort_values("recall", ascending=False, kind="stable")
    shares = ["recall", "spike", "stuck", "drift", "gain", "units", "clock", "right_kind"]
    columns = {
        "data": rows["data"],
        **{name.replace("_", " "): rows[name].map("{:.0f}".format) for name in shares},
        "named": rows["named_unplanted"].map("{:.1f}".format),
        "screen s": rows["screen_cpu_s"].map("{:.3f}".format),
        "search s": rows["cpu_s"].map("{:.1f}".format),
    }
    return pd.DataFrame(columns)
