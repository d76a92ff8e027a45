"""The report: its format, its files, and its renderings."""
