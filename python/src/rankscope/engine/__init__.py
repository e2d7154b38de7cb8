"""Computes digests: what an analysis needs of one part of a run, small and ready to merge."""

from rankscope.engine.covering import Coverage, coverage
from rankscope.engine.digesting import Kind, digests, is_complete
from rankscope.engine.parts import Part, plan
from rankscope.engine.tables import Tables

__all__ = ["Coverage", "Kind", "Part", "Tables", "coverage", "digests", "is_complete", "plan"]
