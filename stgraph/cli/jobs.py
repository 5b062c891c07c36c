"""`stgraph forecast`, `coldstart` and `impute`."""

from typing import Annotated as A

from stgraph.cli import options as o
from stgraph.cli.flags import given, needs, split
from stgraph.cli.messages import warn
from stgraph.cli.options import File, Text, Texts, data, output
from stgraph.cli.reading import Files, Layout


def forecast(
    files: Files,
    *,
    out: o.Out = None,
    results: o.Results,
    report: o.Report = None,
    graph_out: A[File, output("FILE", "The learned graph: source,target,probability.")] = None,
    restart_out: A[File, output("FILE", "Each sensor's learned restart weight.")] = None,
    at: A[Text, output("TIME", "Of the graph and the weights (default: the last row).")] = None,
    settings: o.Forecasting,
    fitting: o.Fitting,
    layout: Layout,
) -> None:
    """Forecast every sensor past the end of the readings."""
    needs("--out or --report", out or report, **given(results))
    needs("--graph-out or --restart-out", graph_out or restart_out, at=at)

    from stgraph.cli.job import Job
    from stgraph.data.rows import row_at

    outputs = {"out": out, "graph_out": graph_out, "restart_out": restart_out, "report": report}
    job = Job(files, layout, settings, fitting, outputs, results=results)
    method = job.model.method
    network = method == "default" or job.model.method_class(method).always_kept
    parts = set(job.model.parts).difference(job.model.without) if network else set()
    needs("a network that learns a graph", "graph" in parts, graph_out=graph_out)
    restarts = {"restart", "identification"} <= parts
    needs("a network that learns restart weights", restarts, restart_out=restart_out)
    time = None if at is None else job.data.times[row_at(job.data.times, at, "at")]
    job.check_results(job.data.ids, job.data.sensors)
    job.fit()
    if (graph_out or restart_out) and "graph" in parts and not job.model.has_graph:
        warn("the rows were too few to train a network")
    unused = job.model.method == "default" and "network" not in job.model.weights_
    if (graph_out or restart_out) and unused and job.model.has_graph:
        warn(f"the forecast does not use the network, since {job.model.chosen_} validated better")
    result = job.write(out, lambda: job.model.predict(job.data, **job.asked))
    job.write(graph_out, lambda: job.model.graph(job.data, at=time))
    job.write(restart_out, lambda: job.model.restart_weights(job.data, at=time))
    job.finish(result=result)


def coldstart(
    files: Files,
    *,
    ids: A[Texts, data("A,B", "The new series (default: all short ones).", callback=split)] = None,
    origin: A[Text, data("TIME", "The last time to read (default: the last row).")] = None,
    out: o.Out = None,
    results: o.Results,
    report: o.Report = None,
    references_out: o.ReferencesOut = None,
    settings: o.ColdStarting,
    fitting: o.Fitting,
    layout: Layout,
) -> None:
    """Forecast series that have few readings or none, from related ones."""
    ids = ids or None
    needs("--out or --report", out or report, **given(results))
    needs("--out or --report", out or report or references_out, ids=ids)

    from stgraph.cli.job import Job
    from stgraph.data.rows import row_at

    outputs = {"out": out, "references_out": references_out, "report": report}
    job = Job(files, layout, settings, fitting, outputs, results=results)
    if origin is not None:
        # Cutting the data keeps what came after the origin out of the fit as well.
        job.data = job.data.slice(0, row_at(job.data.times, origin, "origin") + 1)
    if any(outputs.values()):
        ids = job.model.check_ids(job.data, ids)
        job.check_results(ids or (), job.data.sensors)
    job.fit(ids or ())
    result = job.write(out, lambda: job.model.predict(job.data, ids, **job.asked))
    job.write(references_out, lambda: job.model.references(job.data, ids))
    job.finish(result=result, ids=ids)


def impute(
    files: Files,
    *,
    out: o.Out = None,
    results: o.Results,
    report: o.Report = None,
    references_out: o.ReferencesOut = None,
    settings: o.Imputing,
    fitting: o.Fitting,
    layout: Layout,
) -> None:
    """Fill the gaps in the readings. Observed values come back unchanged."""
    needs("--out or --report", out or report, **given(results))

    from stgraph.cli.job import Job

    outputs = {"out": out, "references_out": references_out, "report": report}
    job = Job(files, layout, settings, fitting, outputs, results=results)
    if out and job.data.mask.all():
        warn("there are no gaps to fill; if a value such as 0 means no reading, give --missing 0")
    job.check_results(job.data.ids, job.data.sensors)
    job.fit()
    result = job.write(out, lambda: job.model.predict(job.data, **job.asked))
    job.write(references_out, lambda: job.model.references(job.data))
    job.finish(result=result)
