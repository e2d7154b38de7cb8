"""The one version number of both languages: CMake reads it from here."""

__version__ = "0.2.0"
