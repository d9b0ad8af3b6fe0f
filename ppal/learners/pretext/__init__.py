"""Self-supervised tasks that rank or cluster a pool with no labels. `options` alone imports no model code."""
