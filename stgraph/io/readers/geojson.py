"""GeoJSON points as a table."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from stgraph.errors import InputError
from stgraph.io.readers import names


def from_geojson(document: Any, file: str, planar: bool = False) -> pd.DataFrame:
    """A row for each feature: its id, its plain properties, and its position."""
    kind = document.get("type") if isinstance(document, Mapping) else None
    if kind not in ("FeatureCollection", "Feature"):
        raise InputError(f"{file} is not GeoJSON with features; save it as CSV or Parquet")
    # GeoJSON is in degrees, but GIS programs still write other systems, and name them.
    system = str(document.get("crs") or "CRS84")
    planar = planar or not any(code in system for code in ("CRS84", "4326", "4258", "4269"))
    axes = ("x", "y") if planar else ("lon", "lat")
    taken = names.keys(names.LAT, names.LON, names.X, names.Y)
    rows = []
    for number, feature in enumerate(document.get("features", [document]), 1):
        try:
            geometry = feature.get("geometry") or {"type": "Point", "coordinates": ()}
            if geometry["type"] != "Point":
                raise InputError(f"{file}: feature {number} is a {geometry['type']}, not a point")
            row = {
                name: cell
                for name, cell in (feature.get("properties") or {}).items()
                if not isinstance(cell, list | dict) and names.key(name) not in taken
            }
            rows.append(row | dict(zip(axes, geometry["coordinates"], strict=False)))
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"{file}: feature {number} is not valid GeoJSON") from None
        if "id" in feature and not any(map(names.is_id_like, row)):
            rows[-1]["id"] = feature["id"]
    return pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1))
