"""The forecasting methods by name, plainest first."""

_HERE = "stgraph.jobs.forecasting.methods"

METHODS = {
    "last-value": f"{_HERE}.naive:LastValue",
    "seasonal": f"{_HERE}.naive:Seasonal",
    "historical-average": f"{_HERE}.naive:HistoricalAverage",
    "autoregression": f"{_HERE}.autoregression:Autoregression",
    "smoothing": f"{_HERE}.smoothing:Smoothing",
    "trees": f"{_HERE}.trees:BoostedTrees",
    "network": f"{_HERE}.tpgcn:Network",
    "tpgcn": f"{_HERE}.tpgcn:NetworkAlone",
    "tpgcn-paper": f"{_HERE}.tpgcn:Paper",
}
