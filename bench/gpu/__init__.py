"""Checks and times a GPU, from a directory that can be copied to a machine that has one."""
