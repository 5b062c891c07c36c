"""Polygons that clip a map and name its districts."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
import shapely.affinity

from stgraph.errors import InputError, bad_option, option
from stgraph.io.crs import WGS84, east_north, needs_crs, parse, projector, system, wrap
from stgraph.io.readers import limits
from stgraph.io.readers.options import listing

_PIECES = 200  # an edge is cut so finely, relative to the whole, before it is projected
_NEAR = 10  # a region within so many times the sensors' extent may be meant for them


@dataclass(frozen=True, eq=False, repr=False)
class Region:
    """What `read_region` returns.

    Attributes:
        shapes: A valid shapely polygon or multipolygon for each feature.
        properties: A row for each feature.
        wkt: The system of the coordinates; None where the source names none.
        name: Of the source, for messages.
        planar: Whether it was placed among x,y coordinates, so that small ones are not degrees.
    """

    shapes: np.ndarray
    properties: pd.DataFrame
    wkt: str | None = None
    name: str = "the region"
    planar: bool = False

    def __repr__(self) -> str:
        return f"Region({len(self.shapes)} features, properties {list(self.properties)})"

    @cached_property
    def whole(self) -> Any:
        union = shapely.union_all(self.shapes)
        shapely.prepare(union)
        return union

    @property
    def bounds(self) -> np.ndarray:
        """`[2, 2]`: the south-west and the north-east corner, east first."""
        return shapely.total_bounds(self.shapes).reshape(2, 2)

    @property
    def _in_degrees(self) -> bool:
        return not self.planar and bool((np.abs(self.bounds) <= [360, 90]).all())

    def projected(self, wkt: str | None, crs: str | None = None) -> "Region":
        """In the system `wkt`. Coordinates that name none and are not degrees are in `crs`."""
        own = self.wkt or (WGS84 if self._in_degrees else system(crs, False))
        if wkt is None or own == wkt:
            return replace(self, wkt=wkt or self.wkt)
        if own is None:
            raise InputError(
                f"{self.name} is not in longitude and latitude, and names no other system: "
                "export it in WGS 84 (EPSG:4326)",
                "region",
            )
        fine = shapely.segmentize(self.shapes, np.ptp(self.bounds, axis=0).max() / _PIECES)
        shapes = shapely.transform(fine, projector(own, wkt))
        if not np.isfinite(shapely.get_coordinates(shapes)).all():
            raise InputError(f"{self.name} reaches beyond {parse(wkt).name!r}", "region")
        return replace(self, shapes=np.array([_area(x) for x in shapes], object), wkt=wkt)

    def beside(self, sites: pd.DataFrame | None, crs: str | None = None) -> "Region":
        """In the coordinates of `sites`, as `east_north` gives them; refused if far from them."""
        points, geographic = east_north(sites)
        wkt = system(crs, geographic)
        region = replace(self.projected(wkt, crs), planar=not geographic)
        if geographic:
            shapes = [_turned(shape, points[:, 0].mean()) for shape in region.shapes]
            region = replace(region, shapes=np.array(shapes, object))
        low, high = region.bounds
        apart = np.maximum(low - points.max(0), points.min(0) - high).max()
        if wkt is None and self._in_degrees and (apart > 0 or self.wkt == WGS84):
            raise needs_crs(f"placing {self.name} among the sensors")
        if apart > _NEAR * max(np.ptp(points, axis=0).max(), (high - low).max()):
            raise InputError(
                f"{self.name} lies around {_pair((low + high) / 2)}, far from the sensors around "
                f"{_pair(points.mean(0))}: are east and north swapped in one of them?",
                "region",
            )
        return region

    def covers(self, points: np.ndarray) -> np.ndarray:
        """Which of the points `[N, 2]`, in the region's own coordinates, lie in it."""
        return shapely.intersects_xy(self.whole, *points.T)

    def column(self, by: str) -> str | None:
        """The property that `by` names, in whatever case."""
        spelled = {name.casefold(): name for name in self.properties.columns}
        return by if by in self.properties else spelled.get(by.casefold())

    def districts(self, by: str) -> pd.Series:
        """A shape for each value of the property `by`, or one for "all"."""
        if (column := self.column(by)) is None:
            if by.lower() == "all":
                return pd.Series([self.whole], pd.Index(["all"], name="sensor"), object)
            have = listing(self.properties.columns, 10)
            choices = f"a property of {self.name} ({have}), or all" if have else "all"
            raise bad_option("by", f"must be {choices}; not {by!r}")
        codes, names = self.properties[column].factorize(sort=True)
        if not len(names):
            raise bad_option("by", f"names {column!r}, which is empty in all of {self.name}")
        shapes = [shapely.union_all(self.shapes[codes == code]) for code in range(len(names))]
        shapely.prepare(shapes)
        return pd.Series(shapes, pd.Index(names, name=column), object)

    def clip(
        self, places: pd.DataFrame, *, by: str | None = None, crs: str | None = None
    ) -> pd.DataFrame:
        """The places inside, with a column `by` for their district unless they have their own."""
        region, points = self.beside(places, crs), east_north(places)[0]
        inside = region.covers(points)
        if not inside.any():
            raise InputError(f"none of the places lies in {self.name}", "region")
        if by is not None and by.casefold() not in places.columns.str.casefold().union(["all"]):
            districts = region.districts(by)
            point, district = shapely.STRtree(districts.to_numpy()).query(
                shapely.points(points), "intersects"
            )
            names = np.full(len(places), None, object)
            names[point] = districts.index.to_numpy(object)[district]
            places = places.assign(**{districts.index.name: names})
        return places[inside]


def district_name(value: object) -> str:
    """A code as text. A table of places holds the code "7" as 7.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _pair(point: np.ndarray) -> str:
    return f"({point[0]:.6g}, {point[1]:.6g})"


def _area(shape: Any) -> Any:
    """The polygons of `shape`, mended where an outline crosses itself."""
    parts = shapely.get_parts(shapely.get_parts(shapely.force_2d(shape)))
    mended = shapely.get_parts(shapely.get_parts(shapely.make_valid(parts)))
    return shapely.union_all(mended[shapely.get_dimensions(mended) == 2])


def _turned(shape: Any, near: float) -> Any:
    """`shape` with each part on the side of the date line where the longitude `near` is."""
    parts = shapely.get_parts(shape)
    middles = shapely.bounds(parts)[:, ::2].mean(1)
    shifts = (wrap(middles, near) - middles).round()
    if not shifts.any():
        return shape
    pairs = zip(parts, shifts, strict=True)
    return shapely.union_all([shapely.affinity.translate(part, shift) for part, shift in pairs])


def _load(path: Path) -> Any:
    if path.suffix.lower() not in (".geojson", ".json"):
        problem = f"must be GeoJSON (.geojson or .json), not {path}: export it from your GIS"
        raise bad_option("region", problem)
    try:
        limits.check_size(path.stat().st_size, limits.MAX_EXCEL_BYTES, str(path), "bytes")
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "region") from error
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON in UTF-8: {error}", "region") from error


def _properties(feature: Mapping[str, Any]) -> dict[str, str]:
    """As text, so that the codes 7 and "07" stay apart, and can be sorted together."""
    cells = {"id": feature.get("id"), **(feature.get("properties") or {})}
    plain = {k: v for k, v in cells.items() if isinstance(v, str | int | float) and v == v}
    return {str(key): district_name(value) for key, value in plain.items()}


def read_region(source: Any) -> Region:
    """The polygons of a GeoJSON file or mapping, or of a GeoDataFrame or shapely geometry."""
    if isinstance(source, Region):
        return source
    is_path = isinstance(source, str | os.PathLike)
    name = str(source) if is_path else "the region"
    document = _load(Path(source).expanduser()) if is_path else source
    document = getattr(document, "__geo_interface__", document)
    try:
        features = document.get("features", [document])
        geometries = [feature.get("geometry", feature) for feature in features]
        shapes = [_area(shapely.geometry.shape(x)) if x else shapely.Polygon() for x in geometries]
        rows = [_properties(feature) for feature in features]
        # GeoJSON is in degrees, but GIS programs still write other systems, and name them.
        named = document.get("crs") and document["crs"]["properties"]["name"]
    except (AttributeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError):
        raise InputError(f"{name} is not valid GeoJSON", "region") from None
    kept = ~shapely.is_empty(shapes)
    if not kept.any():
        raise InputError(f"{name} holds no polygon; points go in {option('at')}", "region")
    named = getattr(source, "crs", named)
    if not named or str(named).endswith(("CRS84", ":4326")):
        wkt = WGS84 if named else None
    elif (parsed := parse(named)) is None:
        raise InputError(f"{name} is in an unknown system, {named!r}", "region")
    else:
        wkt = parsed.to_wkt()
    properties = pd.DataFrame(rows, range(len(rows)))[kept].reset_index(drop=True)
    return Region(np.array(shapes, object)[kept], properties, wkt, name)
