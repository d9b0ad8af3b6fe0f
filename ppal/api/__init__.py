"""What Python users call, and all that the command line calls: `Experiment`, `Project` and `select`."""
