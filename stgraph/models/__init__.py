"""The three networks: plain modules, tensors in and out."""

from stgraph.models.kits import KITS, kits_loss
from stgraph.models.kits_corrector import KITSCorrector
from stgraph.models.retime import ReTime
from stgraph.models.tpgcn import TPGCN, TPGCNConfig, Windows

__all__ = ["KITS", "TPGCN", "KITSCorrector", "ReTime", "TPGCNConfig", "Windows", "kits_loss"]
