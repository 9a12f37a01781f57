"""The implementation of `Client.map`."""
