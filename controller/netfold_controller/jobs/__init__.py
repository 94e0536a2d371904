"""Tenants, their jobs, the queue, and the runners that start ranks. docs/jobs.md is the manual."""
