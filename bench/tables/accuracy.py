"""The tables of scores."""

import numpy as np
import pandas as pd

from bench.tables.registry import stored, table


def _figure(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.{digits}g}".rstrip(".")


def _with_spread(by_seed: pd.Series, digits: int = 4) -> str:
    """The mean and, if the seeds differ, their standard deviation to the same decimal."""
    mean = _figure(by_seed.mean(), digits)
    decimals = len(mean.partition(".")[2])
    return mean if by_seed.nunique() < 2 else f"{mean} ± {by_seed.std():,.{decimals}f}"


def _over_seeds(rows: pd.DataFrame, values: str, keys: list[str], digits: int = 4) -> pd.Series:
    by_seed = rows.groupby([*keys, "seed"])[values].mean().dropna()
    return by_seed.groupby(keys).agg(_with_spread, digits)


def _wide(
    rows: pd.DataFrame, values: str, index: str, columns: str, digits: int = 4
) -> pd.DataFrame:
    """Means to `digits` significant digits, best row first. The default's have their spread."""
    wide = rows.pivot_table(values, index, columns)
    wide = wide.loc[wide.rank(pct=True).mean(axis=1).sort_values(kind="stable").index]
    wide = wide.map(_figure, digits=digits, na_action="ignore").astype(object)
    for name in wide.index[wide.index.str.startswith("default")]:
        wide.loc[name] = _over_seeds(rows[rows[index] == name], values, [columns], digits)
    return wide.reset_index()


def _fits(rows: pd.DataFrame, keys: list[str], coverage: str = "coverage_90") -> pd.DataFrame:
    """What each fit chose, covered and cost."""
    fits = rows.dropna(subset="chosen").groupby(keys)
    columns = {
        "used": fits["chosen"].agg(lambda names: ", ".join(dict.fromkeys(names))),
        "90% covers": fits[coverage].mean().map("{:.1f}".format),
        **({"steps": fits["steps"].mean()} if "steps" in rows else {}),
        "CPU s": fits["cpu_s"].mean(),
        "threads": fits["threads"].max(),
    }
    return pd.DataFrame(columns).reset_index()


@table
def kriging() -> pd.DataFrame:
    return _wide(stored("accuracy-kriging"), "MAE", "method", "data")


@table
def kriging_fits() -> pd.DataFrame:
    return _fits(stored("accuracy-kriging"), ["method", "data"], "coverage")


def _origins() -> pd.DataFrame:
    return stored("accuracy-forecasting-origins").query("data != 'hospital-last-year'")


def _rival(name: str) -> pd.DataFrame:
    return stored(f"accuracy-{name}").set_index("data")


def _against(own: pd.DataFrame, score: str, rival: pd.Series) -> pd.Series:
    """The ratio on each set, and the geometric mean of all."""
    ratios = own.assign(ratio=own[score] / own["data"].map(rival))
    means = ratios.groupby("seed")["ratio"].agg(lambda x: np.exp(np.log(x).mean()))
    each = ratios.groupby("data")["ratio"].mean().map("{:.3f}".format)
    return pd.concat([each, pd.Series({"geometric mean": _with_spread(means, 3)})])


@table
def forecasting() -> pd.DataFrame:
    rows = _origins()
    own, errors = rows.query("method == 'default'"), rows.pivot_table("MAE", "data", "method")
    rivals = {"LightGBM": _rival("lightgbm")["MAE"], "Chronos-2": _rival("chronos")["MAE"]}
    columns = {
        "default": _over_seeds(own, "MAE", ["data"]),
        **{name: errors[name].map(_figure) for name in ("network", "trees", "smoothing")},
        **{name: error.map(_figure) for name, error in rivals.items()},
    }
    ratio = _against(own, "MAE", pd.DataFrame(rivals).min(axis=1))
    columns["default over the better rival"] = ratio
    return pd.DataFrame(columns, ratio.index).reset_index(names="data")


@table
def forecasting_intervals() -> pd.DataFrame:
    own, chronos = _origins().query("method == 'default'"), _rival("chronos")
    ratio = _against(own, "interval_score", chronos["interval_score"])
    columns = {
        "interval score": _over_seeds(own, "interval_score", ["data"]),
        "Chronos-2's": chronos["interval_score"].map(_figure),
        "ratio": ratio,
        "CPU s": own.groupby("data")["cpu_s"].mean(),
        "LightGBM's s": _rival("lightgbm")["cpu_s"],
        "Chronos-2's s": chronos["cpu_s"],
    }
    return pd.DataFrame(columns, ratio.index).reset_index(names="data")


@table
def hospital() -> pd.DataFrame:
    rows = stored("accuracy-forecasting-origins").query("data == 'hospital-last-year'")
    return _wide(rows.assign(score="MASE"), "MASE", "method", "score", 3)


@table
def traffic() -> pd.DataFrame:
    rows = stored("accuracy-forecasting").query("dataset == 'metr-la'")
    rows = rows[rows["chosen"].notna() | (rows["run"] == "metr-la")]
    keys = ["run", "method"]
    means = rows.groupby(keys)[["MAE", "RMSE", "MAPE", "WAPE"]].mean().sort_values("MAE")
    return means.assign(MAE=_over_seeds(rows, "MAE", keys)).reset_index()


@table
def exchange() -> pd.DataFrame:
    rows = stored("accuracy-forecasting").query("dataset == 'exchange-rate'")
    return _wide(rows, "RSE", "method", "horizon", digits=3)


@table
def forecasting_fits() -> pd.DataFrame:
    return _fits(stored("accuracy-forecasting"), ["run"])


def _cold() -> pd.DataFrame:
    rows = stored("accuracy-coldstart")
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
    rows = stored("accuracy-launches").query("known")
    return _wide(
        rows.assign(shown=rows["shown"].map("{} weeks shown".format)), "WAPE", "method", "shown", 3
    )


@table
def imputation() -> pd.DataFrame:
    rows = stored("accuracy-imputation").query("row in ('default', 'paper', 'all-rows')")
    method = rows["method"].mask(rows["row"] == "all-rows", "default, all rows")
    trees = stored("accuracy-lightgbm-gaps").assign(method="LightGBM, all rows", seed=0)
    return _wide(pd.concat([rows.assign(method=method), trees]), "MAE", "method", "data")


@table
def honesty() -> pd.DataFrame:
    rows = stored("accuracy-honesty").set_index(["job", "data"]).sort_index()
    table = rows.map("{:.1f}".format, na_action="ignore").reset_index()
    return table.rename(columns=lambda name: name.replace("_", " "))


@table
def imputation_fits() -> pd.DataFrame:
    rows = stored("accuracy-imputation").query("row in ('default', 'paper')")
    fits = _fits(rows, ["row", "data"])
    trees = fits["data"].map(_rival("lightgbm-gaps")["cpu_s"]).where(fits["row"] == "default")
    return fits.assign(**{"LightGBM's s": trees})


@table
def faults() -> pd.DataFrame:
    rows = stored("accuracy-faults").sort_values("recall", ascending=False, kind="stable")
    shares = ["recall", "spike", "stuck", "drift", "gain", "units", "clock", "right_kind"]
    columns = {
        "data": rows["data"],
        **{name.replace("_", " "): rows[name].map("{:.0f}".format) for name in shares},
        "named": rows["named_unplanted"].map("{:.1f}".format),
        "screen s": rows["screen_cpu_s"].map("{:.3f}".format),
        "search s": rows["cpu_s"].map("{:.1f}".format),
    }
    return pd.DataFrame(columns)
