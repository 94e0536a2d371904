"""What starts a job's ranks, and finds out how they ended.

Each attempt at a job has a folder, which is all that the controller and the attempt share. So an
attempt outlives the controller, and a new controller takes up where the old one was killed:

    orders.json    written before the store calls the job started
    claimed.json   the same, renamed. Only one process can do that, so no attempt starts twice
    rank0.0.log    each rank's output, in segments
    outcome.json   how it ended. The first to write it wins
"""
