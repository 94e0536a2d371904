"""Submits and follows jobs, as the commands do. docs/jobs.md is the manual."""

from netfold.jobs.client import Client, LogLine

__all__ = ["Client", "LogLine"]
