"""Tells Slurm's refusals apart, by the messages in its `slurm_errno.c`."""

import re

# The same request can succeed later, when slurmctld is back or less busy.
OUTAGE = re.compile(
    "unable to contact|timed out|temporarily|try again|munge|zero bytes|rate limit exceeded"
    "|standby mode|shutting down|connection (failure|refused|reset)"
    "|communication \\w+ failure|protocol authentication error",
    re.IGNORECASE,
)
# The account has as many jobs in Slurm's queue as it may.
QUEUE_IS_FULL = re.compile(r"MaxSubmitJob|GrpSubmitJob|job queue (is )?full", re.IGNORECASE)
