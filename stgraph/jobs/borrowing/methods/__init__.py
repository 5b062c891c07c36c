"""The methods of the two jobs, plainest first."""

_HERE = "stgraph.jobs.borrowing.methods"

PAPER = "retime-paper"
ABLATIONS = ("temporal-only", "content-only", "first-order", "mean-of-references")

COLD_START = {
    "known-mean": f"{_HERE}.classical:KnownMean",
    "reference-mean": f"{_HERE}.classical:ReferenceMean",
    "shifted-mean": f"{_HERE}.classical:ShiftedMean",
    "regression": f"{_HERE}.departures:DepartureRegression",
    "launch-curve": f"{_HERE}.launch:LaunchCurve",
    "network": f"{_HERE}.network:Network",
    PAPER: f"{_HERE}.paper:Paper",
}

GAP_FILLING = {
    "linear": f"{_HERE}.classical:Linear",
    "known-mean": f"{_HERE}.classical:KnownMean",
    "reference-mean": f"{_HERE}.classical:ReferenceMean",
    "shifted-mean": f"{_HERE}.classical:ShiftedMean",
    "regression": f"{_HERE}.classical:Regression",
    "lagged-regression": f"{_HERE}.lagged:LaggedRegression",
    "network": f"{_HERE}.gap_network:GapNetwork",
    PAPER: f"{_HERE}.paper:Paper",
}
