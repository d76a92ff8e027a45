"""Runs the suite on other hosts, through execnet's ssh gateways."""
