"""Who gets which slots. Policies choose how many; the manager turns that into leases."""
