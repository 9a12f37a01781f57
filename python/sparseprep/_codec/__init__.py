"""Encodes requests and decodes replies."""
