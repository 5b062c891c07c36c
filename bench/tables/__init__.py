"""The manual's tables, each made from the stored results."""

from bench.tables import accuracy, speed  # noqa: F401 (each registers its tables)
from bench.tables.registry import TABLES

__all__ = ["TABLES"]
