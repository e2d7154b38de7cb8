"""Reads GPU exporters over HTTP: NVIDIA's dcgm-exporter and AMD's Device Metrics Exporter."""

from rankscope.collect.scrape.scraper import Scraper

__all__ = ["Scraper"]
