"""Child processes, in which a crash or a hang costs only one call."""
