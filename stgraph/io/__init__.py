"""Files in and out."""

from stgraph.io.readers.read import read, read_edges, read_places
from stgraph.io.readers.sources import input_paths
from stgraph.io.summary import Summary, summarize

__all__ = ["Summary", "input_paths", "read", "read_edges", "read_places", "summarize"]
