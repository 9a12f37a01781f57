"""Tests of request encoding and reply decoding."""
