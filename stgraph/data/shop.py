"""A simulated shop, for trying cold start without data of one's own."""

import numpy as np
import pandas as pd

from stgraph.data.sensor_data import SensorData

# Sales on each weekday from Monday on, relative to the weekly mean.
_WEEKS = {
    "office": [1.5, 1.4, 1.3, 1.2, 0.9, 0.4, 0.3],
    "party": [0.4, 0.4, 0.5, 0.9, 1.9, 2.2, 0.7],
    "outdoor": [0.6, 0.6, 0.6, 0.7, 1.0, 1.7, 1.8],
}
_MATERIALS = {"cotton": 1.0, "linen": 0.6, "wool": 1.5}


def simulate_shop(products: int = 60, days: int = 140, *, seed: int = 0) -> SensorData:
    """Daily sales of the products P01, P02, ..., which have a style, a material and a price.

    Style sets the weekly pattern; price and material set how much sells, from about ten a day to
    about a thousand. A third of the products are launched after the first day.
    """
    rng = np.random.default_rng(seed)
    ids = [f"P{number:02d}" for number in range(1, products + 1)]
    table = pd.DataFrame(
        {
            "style": np.resize(list(_WEEKS), products),
            "material": rng.choice(list(_MATERIALS), products),
            "price": rng.uniform(10, 100, products).round(),
        },
        index=pd.Index(ids, name="sensor"),
    )
    times = pd.date_range("2024-01-01", periods=days, freq="D", name="time")
    level = 1200 * np.exp(-table["price"] / 22) * table["material"].map(_MATERIALS)
    week = np.array([_WEEKS[style] for style in table["style"]]).T[np.arange(days) % 7]
    footfall = np.exp(rng.normal(0, 0.01, (days, 1)).cumsum(0))
    demand = week * footfall * level.to_numpy() * rng.lognormal(0, 0.1, products)
    sales = rng.poisson(demand).astype(float)
    launch = rng.integers(days // 2, size=products) * (rng.random(products) < 1 / 3)
    sales[np.arange(days)[:, None] < launch] = np.nan
    return SensorData(sales[..., None], times, tuple(ids), ("sales",), "D", table)
