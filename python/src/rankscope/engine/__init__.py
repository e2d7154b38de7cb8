"""Computes digests: what an analysis needs of one part of a run, small and ready to merge."""

from rankscope.engine.digesting import Kind, Tables, digests
from rankscope.engine.parts import Part, plan

__all__ = ["Kind", "Part", "Tables", "digests", "plan"]
