"""Tests of timeouts, retries, replicas, TLS and forks."""
