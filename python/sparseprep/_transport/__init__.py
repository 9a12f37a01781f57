"""Sends calls to replicas over gRPC, with timeouts and retries."""
