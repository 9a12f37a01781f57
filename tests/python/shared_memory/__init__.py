"""Tests of both ends of the shared-memory transport."""
