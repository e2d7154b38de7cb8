"""Computes digests: what an analysis needs of one part of a run, small and ready to merge."""

from rankscope.engine.covering import Coverage, coverage
from rankscope.engine.digesting import Kind, Tables, digests, is_complete
from rankscope.engine.parts import Part, plan

__all__ = ["Coverage", "Kind", "Part", "Tables", "coverage", "digests", "is_complete", "plan"]
