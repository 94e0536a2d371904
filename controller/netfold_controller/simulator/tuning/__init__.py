"""Searches for a policy's best parameters, and for the least memory that meets a target."""
