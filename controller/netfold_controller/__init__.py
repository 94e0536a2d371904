"""Grants, moves and reclaims the switches' register memory among running jobs."""
