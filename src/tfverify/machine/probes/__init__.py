"""Code that runs in a child. All but `nvml` runs on Python 3.8 with the standard library alone."""
