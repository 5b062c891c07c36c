"""The blocks of the three models, as reusable layers."""

from stgraph.nn.alignment import Alignment
from stgraph.nn.dpgc import DPGC
from stgraph.nn.episode import Episode
from stgraph.nn.identification import Identification
from stgraph.nn.inception import GatedInception
from stgraph.nn.retrieval import RelationalRetrieval
from stgraph.nn.revin import RevIN
from stgraph.nn.rff import RFF
from stgraph.nn.stgc import STGC
from stgraph.nn.synthesis import SynthesisBlock
from stgraph.nn.tadg import TADG

__all__ = [
    "DPGC",
    "RFF",
    "STGC",
    "TADG",
    "Alignment",
    "Episode",
    "GatedInception",
    "Identification",
    "RelationalRetrieval",
    "RevIN",
    "SynthesisBlock",
]
