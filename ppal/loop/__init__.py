"""The loop: train, evaluate, predict on the pool, select, label, repeat."""
