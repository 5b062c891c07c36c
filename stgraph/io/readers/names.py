"""The column names that need no option, best first, in the form that `key` gives them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

_UNIT = re.compile(r"(?<=.)[(\[].*[)\]]\s*$")
_WORD = re.compile(r"[^\W_]+")
DATE = re.compile(
    r"(1[89]|20)\d\d([-/]\d\d?\b|\.\d\d?\.\d)|\b\d\d?[-/.]\d\d?[-/.]\d\d"
    r"|\b\d\d?[- ][A-Za-z]{3,9}[- ]\d\d|[A-Za-z]{3,9} \d\d?, \d{4}"
)
# The start of a line of prose, such as `Source: ...`, and not of a date or an id.
REMARK = re.compile(r"(?!(\w+\W+){1,2}\d+\W+\d)\W*[^\W\d]\S*(:|\s+\S+\s+\S)")

STAMP = (
    *("datetime", "timestamp", "datetimelocal", "localdatetime", "timestamplocal", "ds"),
    *("datetimeutc", "timestamputc", "validtime"),
)
DATE_AND_CLOCK = (
    *(("datelocal", "timelocal"), ("localdate", "localtime"), ("date", "time")),
    *(("dategmt", "timegmt"), ("dateutc", "timeutc"), ("date", "hour"), ("day", "time")),
)
CLOCK = ("time", "hour", "hh", "hr", "hhmm", "zeit", "uhrzeit", "heure", "hora")
DATE_PARTS = ("year", "month", "day", "hour", "minute", "second")
# Short names are a date's parts only in this order, side by side: `DD` is also wind direction.
SHORT_PARTS = (
    r"(year|yr|yy|yyyy),(month|mon?|mm)(,(day|d[ady])(,(hh,mm|(hour|h[hr])(,m(n|in|inute))?))?)?"
)
STEP = ("time", "step", "timestep")
# What may stand beside a year in place of its month, and how the two are then written.
WITHIN_YEAR = {
    "dayofyear": "-D",
    "doy": "-D",
    "day": "-D",
    "week": "-W",
    "wk": "-W",
    "quarter": "-Q",
}
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
TIME = (
    *STAMP,
    *("time", "date", "datelocal", "localtime", "timeutc", "dateutc", "utc", "datum", "fecha"),
    *("step", "timestep", "period", "day", "week", "month", "quarter", "year", "hour", "t"),
)
# Beside the time column these repeat it, and are no readings.
CALENDAR = frozenset(
    (*DATE_PARTS, "date", "time", "week", "quarter", "weekday", "dayofweek", "dayofyear", "doy")
)
INDEX = ("", "Unnamed: 0")  # as pandas writes its index, and reads it back
ROW_NUMBER = ("", "no", "nr", "n", "row", "index", "record", "recno", "recordnumber", "obs", "seq")
FLAG = ("flag", "flags", "qc", "qa", "qf", "qn", "quality", "status", "code")  # as a word
SALES = ("sales", "demand", "units", "quantity", "qty", "sold")  # as a word
TOTAL = ("total", "totals", "grandtotal", "sum", "mean", "average", "annual")
_THINGS = ("sensor", "station", "site", "location", "series", "node", "place", "detector", "device")
ID = (
    "uniqueid",
    *(thing + suffix for suffix in ("id", "", "code", "no", "number") for thing in _THINGS),
    *("stn", "id", "itemid", "item", "product", "sku"),
    *(thing + "name" for thing in _THINGS),
    "name",
)
VALUE = ("value", "y", "reading", "samplemeasurement", "measurement", "estimate", "target")
# Columns that, where they change within a sensor, show that its rows are of different quantities.
UNIT = ("unit", "units", "unitsofmeasure", "unitofmeasure", "uom")
QUANTITY = (
    *("parameter", "parametername", "parametercode", "variable", "pollutant", "metric"),
    *("channel", "element", "datatype", *UNIT),
)
LAT = ("lat", "latitude")
LON = ("lon", "longitude", "lng", "long")
X = ("x", "easting", "xcoord", "utmx")
Y = ("y", "northing", "ycoord", "utmy")
HEIGHT = ("elevation", "elev", "altitude", "alt", "height", "z")
SOURCE = ("source", "from", "src", "origin", "sourceid", "fromid", "fromnode", "node1", "u")
TARGET = ("target", "to", "dst", "destination", "targetid", "toid", "tonode", "node2", "v")
WEIGHT = ("weight", "w", "similarity", "strength", "probability")
DISTANCE = ("distance", "cost", "dist", "length", "distancekm", "distancem", "traveltime")


def words(name: str) -> list[str]:
    return _WORD.findall(name.casefold())


@lru_cache(maxsize=2**16)
def key(name: str) -> str:
    """A name without its case, punctuation and unit: `Date/Time (UTC)` is `datetime`."""
    return "".join(words(_UNIT.sub("", name)))


def unit(name: str) -> str | None:
    """What stands in brackets at the end of a name."""
    found = re.search(r".(?:\(([^()]+)\)|\[([^\[\]]+)\])$", name)
    return (found[1] or found[2]).strip() if found else None


def keys(*groups: Iterable[str]) -> frozenset[str]:
    return frozenset(key(name) for group in groups for name in group)


def is_id_like(name: str) -> bool:
    return key(name) in ID or words(name)[-1:] == ["id"]


def look(name: str) -> str:
    """An id without its case, its spaces and the choice among characters that look the same."""
    return re.sub(r"[\s\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def loose_id(name: str) -> str:
    """What is left of an id after the changes that spreadsheets and typing make to it."""
    return re.sub(r"^0+(?=.)|\.0+$", "", look(name).strip(".,;:*'\"`"))
