"""Facts in, findings out. Pure: nothing here looks at the machine."""
