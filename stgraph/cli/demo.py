"""`stgraph demo`: kriging of a simulated network."""

from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

import stgraph as sg
from stgraph.errors import InputError

_STEPS, _MAX_SECONDS = 300, 25
_MAP_TIME = "2024-06-14 15:00"


def write_examples(folder: Path) -> None:
    """Write the simulated readings.csv, sensors.csv and places.csv, but over no other content."""
    import pandas as pd

    from stgraph.io.atomic import atomic_path

    data, places = sg.simulate_network()
    tables = {
        "readings.csv": pd.DataFrame(data.values[..., 0], data.times, list(data.ids)),
        "sensors.csv": data.sensors,
        "places.csv": places,
    }
    files = {Path(folder, name): table.to_csv().encode() for name, table in tables.items()}
    for path, content in files.items():
        if path.is_file() and path.read_bytes() != content:
            raise InputError(f"{path} is not the demo's own: move it, or give another --folder")
    for path, content in files.items():
        with atomic_path(path) as scratch:
            scratch.write_bytes(content)


def demo(
    folder: Annotated[Path, typer.Option(help="Where the files go.")] = Path("stgraph-demo"),
) -> None:
    """Krige a simulated sensor network, and leave its files as examples."""
    from stgraph.data.simulate import terrain
    from stgraph.io.atomic import atomic_path

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error
    write_examples(folder)
    data = sg.read(folder / "readings.csv", sensors=folder / "sensors.csv")
    print(
        f"These data are simulated: {len(data.ids)} thermometers in hilly country, "
        f"{len(data.times)} hourly readings each, with gaps.\n"
        "Hiding a quarter of them, and estimating those from the rest...",
        flush=True,
    )
    model = sg.Kriger(covariates=("elevation",), steps=_STEPS, max_time=_MAX_SECONDS, verbose=False)
    evaluation = sg.evaluate(model, data, hidden=0.25)
    print(f"\n{evaluation}\n")

    grid = sg.Grid.around(data, covariates={"elevation": terrain})
    places, picture = folder / "places.csv", folder / "map.png"
    figure = sg.plot.maps(evaluation.model, data, at=places, grid=grid, time=_MAP_TIME)
    figure.axes[0].set_title(f"Simulated temperature (°C) at {_MAP_TIME}", loc="left", size=10)
    with atomic_path(picture) as scratch:
        figure.savefig(scratch, dpi=130, bbox_inches="tight")
    print(
        f"The map is {picture}. Beside it are readings.csv, sensors.csv\n"
        "and places.csv, as examples of the format. Try them, and then your own:\n\n"
        f"  cd {quote(str(folder))}\n"
        "  stgraph krige readings.csv --sensors sensors.csv --at places.csv --out estimates.csv"
    )
