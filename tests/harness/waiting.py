import time

PATIENCE_S = 60  # no test asserts how long something takes; this only ends a hang


def eventually(look, what="it"):
    """Returns the first true thing that `look` returns."""
    deadline_s = time.monotonic() + PATIENCE_S
    while not (found := look()):
        assert time.monotonic() < deadline_s, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found
