"""Checks of a TensorFlow install, a file for each subject."""
