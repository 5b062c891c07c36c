"""`stgraph demo`: kriging of a simulated network."""

import dataclasses
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

import stgraph as sg
from stgraph.errors import InputError, bad_option

_STEPS, _MAX_SECONDS = 300, 25
_MAP_TIME = "2024-06-14 15:00"


def write_examples(folder: Path, guide: str | None = None) -> list[str]:
    """Write the simulated files of the demo or of a guide, but over no other content."""
    from stgraph.data.examples import GUIDES, thermometers
    from stgraph.io.atomic import atomic_path

    if guide is not None and guide not in GUIDES:
        raise bad_option("guide", f"must be {' or '.join(GUIDES)}, not {guide!r}")
    made = thermometers() if guide is None else GUIDES[guide]()
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error
    files = {Path(folder, name): content for name, content in made.items()}
    for path, content in files.items():
        if path.is_file() and path.read_bytes() != content:
            raise InputError(f"{path} is not the demo's own: move it, or give another --folder")
    for path, content in files.items():
        with atomic_path(path) as scratch:
            scratch.write_bytes(content)
    return list(made)


def demo(
    folder: Annotated[Path, typer.Option(help="Where the files go.")] = Path("stgraph-demo"),
    guide: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only write a guide's files: network, shop.")
    ] = None,
) -> None:
    """Krige a simulated sensor network, and leave its files as examples."""
    from stgraph.data.simulate import terrain
    from stgraph.io.atomic import atomic_path

    names = write_examples(folder, guide)
    if guide is not None:
        print(f"Wrote simulated data to {folder}: {', '.join(names)}")
        return
    data = sg.read(folder / "readings.csv", sensors=folder / "sensors.csv", unit="°C")
    data = dataclasses.replace(data, channels=("simulated temperature",))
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
    with atomic_path(picture) as scratch:
        figure.savefig(scratch, dpi=130, bbox_inches="tight")
    print(
        f"The map is {picture}. Beside it are readings.csv, sensors.csv\n"
        "and places.csv, as examples of the format. Try them, and then your own:\n\n"
        f"  cd {quote(str(folder))}\n"
        "  stgraph krige readings.csv --sensors sensors.csv --at places.csv --out estimates.csv"
    )
