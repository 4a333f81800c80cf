"""The command line: one file a command. Commands import the library only when they run."""
