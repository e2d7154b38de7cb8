"""Reads the messages that the C++ library sends, as docs/wire-format.md defines them."""
