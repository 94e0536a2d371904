"""Looks inside a switch, for people who edit its program. Nothing here changes a running one."""
