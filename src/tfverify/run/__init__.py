"""Composes the pieces: surveys a machine, drives workers and times workloads."""
