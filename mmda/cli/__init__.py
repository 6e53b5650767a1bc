"""The `mmda` command: one module a subcommand."""
