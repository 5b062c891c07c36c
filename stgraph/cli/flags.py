"""Groups of flags that are declared once, as dataclasses, and shared between commands."""

import csv
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import typer

from stgraph.errors import bad_option


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def panel(title: str) -> Callable[..., Any]:
    """A maker of options that `--help` lists under `title`."""

    def option(metavar: str | None, help: str, *names: str, **settings: Any) -> Any:
        settings.update(metavar=metavar, help=help, rich_help_panel=title, show_default=False)
        return typer.Option(*names, **settings)

    return option


def split(given: list[str] | None) -> list[str] | None:
    """A list typed with commas, or as a repeated flag. Double quotes protect a comma."""
    if not given:
        return None
    rows = csv.reader((line for text in given for line in text.splitlines()), skipinitialspace=True)
    items = [item.strip() for row in rows for item in row if item.strip()]
    if not items:
        raise typer.BadParameter("it is empty")
    return items


def numbers(given: list[str] | None) -> list[float | None] | None:
    """As `split`, for numbers. An empty place, or "none", stands for no number."""
    items = [item.strip().lower() for text in given or () for item in text.split(",")]
    try:
        return [None if item in ("", "none") else float(item) for item in items] or None
    except ValueError as error:
        raise typer.BadParameter(
            f"{','.join(items)!r} is not numbers with commas between"
        ) from error


def needs(partner: str, present: object, **flags: object) -> None:
    """Refuse flags that would be ignored without `partner`."""
    for name, value in flags.items():
        if value is not None and not present:
            raise bad_option(name, f"needs {partner}")


def given(group: Any) -> dict[str, Any]:
    """The flags of a group that were typed. The library holds the defaults of the others."""
    typed = {name: value for name, value in vars(group).items() if value not in (None, [])}
    return {name: tuple(v) if isinstance(v, list) else v for name, v in typed.items()}


def flat(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each dataclass parameter of `command` as that class's fields."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def run(**values: Any) -> None:
        built = {
            name: group(*(values.pop(field.name) for field in dataclasses.fields(group)))
            for name, group in groups.items()
        }
        command(**built, **values)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
