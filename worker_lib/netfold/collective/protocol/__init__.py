"""One rank's protocol, free of I/O: messages and packets go in and out, and time is an argument.

Theory of operation
===================

The ranks of a group run the same collectives in the same order. Each collective is summed block
by block, from first to last, so at any moment a rank's tensor holds sums up to some block and
untouched inputs after it. The ranks may change path between any two blocks, provided that they
all change at the same one. Everything below exists to keep that true when packets are lost, leases
move and switches die.

A collective that has shards (codec/shards.py) advances through all of them together, and changes
path only between segments.

The ranks of a host sum in shared memory first, and count as one member (layout.py). Only the
host's leader has a lease, a session and a place on the ring. Its followers do the tasks that it
posts. A rank that is alone on its host is a leader with no followers.

A rank's state is held by eleven objects. `RankStateMachine.advance` moves them all, in a fixed
order, whenever a message, a collective or a timer arrives, or the C code has news.

1. RankStateMachine (rank.py) holds the collectives.

     _queue      The unfinished collectives. Only the first is worked on.
     _task       The generator that performs the first. It yields wherever it has to wait.
     _has_looked_ahead   Whether the second has been weighed as a partner for the first.
     _progress_s, _work_done   When the first collective last moved, and what showed it. The
                 time-out counts from here.
     _closing    The caller has closed the group. The rank leaves once _queue is empty.
     failure     The error that ended this rank's part. It is final: nothing moves after it.

2. Host (host.py, host.h) holds the chunks in which the host's ranks add their blocks.

     _begun      The number of collectives that this rank has begun.
     published   On the leader, the number that every follower has begun. On a follower, the
                 number that the leader has ended.
     _partner    The second collective, once this rank is ready to do its tasks too.
     status      Whether a task awaits this rank, and which ranks it must wake.

3. PathSelector (paths.py) knows which path the members are on.

     session     None while they are on the ring. Otherwise see 6.
     _fault      Why the last session ended. It is set when a session ends, and cleared when the
                 ring takes over (which counts a fallback) or the next session starts.
     _stranded   The error for NETFOLD_PATH=switch, when a session ended with no switch. It waits
                 for one vote, which may show that the real cause was a mismatch.
     _failed_checks_before   Lets a mismatch take back the failed checks that it caused.
     _met_nonfinite   The last session stopped at a NaN. The next ballot says so.
     number      That of the current collective.
     wake_s      When to stop waiting for a lease, and vote for the ring.
     split       The ring's share beside the switch, as rank 0's last ballot gave it.
     _orders, _order   The ring's orders that rank 0 has sent, and the newest that all have had.

   The members change path like this:

     from     event                                             to
     ring     a vote whose ballots all name one lease, for a    switch: a session starts
              collective that gains from a switch
     ring     any other vote                                    ring: one segment is moved
     switch   a halt from any member, once the session settles  ring

4. Ring (ring.py, ring.h) takes every ballot to every member, so all decide alike, and then sums.

     state       IDLE -> IN_ROUND -> IDLE for a vote, and IDLE -> SUMMING -> IDLE for a segment.
                 LOST_PREVIOUS, LOST_NEXT and GARBLED are final.
     active      This rank's place on the ring whose bytes move now, or None.

5. LeaseState (lease.py) holds the newest offer from rank 0, and a Stream for it.

     offer       The lease to use from now on, or the reason why there is none.
     stream      Made anew, PROBING, for each new lease. None while there is no lease.
     timer_s     When a refused lease is probed again.
     routes      How this rank reaches the switch. Rank 0 has and registers every leader's.
                 A rank whose address changes drops its offer, and waits for the next.

   The rank votes for the lease only while this stream is IDLE.

6. Session (session.py) is one period on the switch, under one lease.

     phase       LIVE -> HALTED -> SETTLED, and never back. It is HALTED once this rank has sent its
                 Halt, and SETTLED once it holds every member's and has applied any replay.
     stream      The stream that the session began with.
     unfinished  The blocks of the current run that have no sum yet.
     _runs       The runs that this rank has begun in the session. A run is an all-reduce's part
                 on the switch, or a segment of shards.
     faults      Why each member halted. It is known once the session is SETTLED.

7. The stream (stream.h and stream.c) sends one lease's packets and applies their results.

     state       PROBING -> IDLE when the switch echoes a probe. IDLE -> RUNNING when a run begins,
                 and back when its last result is applied. RUNNING -> MET_NONFINITE, DAMAGED,
                 SILENT, UNREACHABLE or TURNED_AWAY, and any of the first three -> REFUSED. In
                 those six it is stopped. Only Python restarts it, as IDLE or PROBING.
     shares_region, holds_region   With both set, it sends a release as soon as it is not RUNNING.
     throughput  The rate of its long runs (throughput.h).
     frontier    The first sequence number whose result is not applied.
     provisional   The frontier is inside a run of shards, which counts only once it is closed.
     next        The first sequence number not yet sent. frontier <= next <= frontier + window.
     records     For each of the last two windows of packets, when it was sent, and its result.
     run, following   How the current tensor, and the one chained to it, map to packets (run.h).
     runs, next_block   The number of runs begun, and the first block without a sum.
     congestion, in_flight   The congestion window, the round-trip time, and what is unanswered.
     sent_order, answered_order, may_have_lost   Find a packet that later ones have overtaken.
     timer_s, timeouts, timed_out_s, retransmits_due   The retransmission timer and its backoff.
     unanswered_timeouts, last_reply_s   Decide when the switch is SILENT.

8. PeerMonitor (peers.py) makes every wait end, and names the rank that was at fault.

     submitted, finished   The number of this rank's collectives that have started, and ended.
     left        This rank has sent Leave. It goes on serving until every peer has sent LeaveAck.
     _leaving, _lost_s   The peers that have sent Leave, and those whose connection has closed.
     _pongs, _unanswered   What each peer last said of itself, and how many pings it owes.

9. AllReducer (all_reduce.py) asks for the votes, runs and segments of an all-reduce.

     left        The blocks that have no sum. It is a local of the generator.
     _rows       Every rank's copy of a small tensor.

10. ShardMover (sharded.py) does the same for shards. Its state is in each operand, since a partner
    advances before its own turn.

     left        The blocks, of every shard, that have no result.

11. PathBalancer (balance.py) proposes the split. Only rank 0's is given advice.

     split, shuns_switch   What rank 0's next ballot proposes. One that shuns names no lease.
     _switch_bps, _ring_bps, _joint_bps, _silences   What it has measured.
     _retry_s, _failed_tries   When it forgets measurements that overrule the advice.

Mailbox (messages.py) holds what has arrived until one of these is ready for it. PathLog
(path_log.py) only words what the user is told, and decides nothing.

How they are coupled
--------------------

- A stream that stops halts the session. So does a Halt from any peer, a new offer
  (LeaseState.stream is then not Session.stream), a balancer that needs a vote, a ring that ends its
  segment well before the switch, and a collective that is not for the switch. A rank halts even
  while its caller is busy elsewhere.
- The split changes only at a vote, so every member cuts the same segment without being told. A vote
  that starts a session also serves for that segment, unless the new split makes it too long.
- A borrower that is turned away doubts the switch, and so probes. The switch echoes once the region
  is vacant, and the next vote starts a session.
- While a session is LIVE, its stream is the one whose packets move. While it is HALTED, none move,
  and LeaseState leaves the stream alone, since the replay needs its records. Otherwise
  LeaseState.stream moves, which only probes.
- A rank sends packet k only when it holds every result up to k - window, and result k needs every
  member's packet k. So frontiers differ by at most a window, and the member that is furthest has
  records of all that the others lack. That is why a session can always settle.
- A run of shards has no replay, since members hold different results. Its sources are untouched,
  so it is done again. Its closing result shows that every member holds all the others, and that one
  is replayed like any. So the run counts on every member, or on none.
- A partner moves only if every rank of every host has attached it, and every ballot has named it.
- Settling restarts the stream one window past the furthest frontier, which no rank has sent, so the
  same lease can be used again. The stream restarts as PROBING if this rank doubts the switch.
- A SETTLED session is dropped only when it is `over`: when this rank has begun as many runs as any
  other. A rank that was one collective behind still has to do that collective's ring share.
- A stream reads its blocks through a feed (codec/feed.h): the tensor itself, or the host's chunks.
  A host's feed encodes ahead of the stream, but decodes only what is delivered. So a halt leaves
  every rank of the host with sums up to the same block.
- The stream starts a chained run without Python. Its `runs` is then ahead of the session's count,
  and the next Session.begin only catches up. A small blocking sum puts the stream ahead too, in
  `run_ahead`. If nothing but its results arrives, `catch_up` ends it, and `advance` never runs.
- PeerMonitor.finished and the collective's signature salt the check word. Ranks that disagree on
  a collective therefore fail the check, or meet silence, and halt. The next vote shows the
  mismatch, and clears _fault, since the switch did no wrong. A leader whose followers disagree
  says so in its ballot. Every rank then tells every other what it called.
- The switch may say that it is waiting for a result which a peer's Pong says that it holds. Then
  the switch has lost its state, and PeerMonitor halts the session.
"""
