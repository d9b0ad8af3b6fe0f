"""The MMEngine set-up that learners share: configs, the Runner, sampling, precision and checkpoints."""

from ppal.learners import repairs  # noqa: F401
