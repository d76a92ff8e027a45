"""The `tfverify` command: a module for each subcommand."""
