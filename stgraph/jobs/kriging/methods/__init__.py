"""The kriging methods by name, plainest first."""

METHODS = {
    "mean": "stgraph.jobs.kriging.methods.means:Mean",
    "nearest": "stgraph.jobs.kriging.methods.means:Nearest",
    "idw": "stgraph.jobs.kriging.methods.means:InverseDistance",
    "edge-mean": "stgraph.jobs.kriging.methods.means:EdgeMean",
    "kriging": "stgraph.jobs.kriging.methods.kriging:Ordinary",
    "universal-kriging": "stgraph.jobs.kriging.methods.kriging:Universal",
    "root-kriging": "stgraph.jobs.kriging.methods.kriging:Roots",
    "trimmed-kriging": "stgraph.jobs.kriging.methods.trimmed:Trimmed",
    "network": "stgraph.jobs.kriging.methods.network.training:Network",
    "kits-paper": "stgraph.jobs.kriging.methods.paper:KitsPaper",
}
