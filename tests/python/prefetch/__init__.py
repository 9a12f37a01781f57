"""Tests of `Client.map`."""
