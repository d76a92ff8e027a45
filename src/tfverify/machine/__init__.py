"""Gathers facts about the host, driver, devices, libraries and packages. Judges nothing."""
