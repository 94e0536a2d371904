/* One all-reduce of a group that borrows its region. docs/model.md maps each step to the code.
 *
 * Packets arrive in any order. Besides that, up to MISHAPS things go wrong, in any mix and at any
 * moment. The check word is left out, so a sum that is right here is right without its help.
 * Each name that is tested with #ifdef plants a fault, which the check must find. */

#define ALL_RANKS ((1 << RANKS) - 1)
#ifdef ONE_WINDOW_OF_SLOTS
#define SLOTS WINDOW
#else
#define SLOTS (2 * WINDOW)
#endif

/* A sum has two bits for each rank, which count how often that rank was added. */
#define ONCE(r) (1 << 2 * (r))
#define RIGHT_SUM (((1 << 2 * RANKS) - 1) / 3)
#define GARBAGE 255 /* in place of a block's number */
#define OWNER 255   /* in place of one of the group's leases */

#define EVERY(test) (test(0) && test(1) && test((RANKS - 1)))
#define SOME(test) (test(0) || test(1) || test((RANKS - 1)))

mtype = { CONTRIBUTION, RESULT, WAITING, REFUSAL, BUSY, VOTING, LIVE, HALTED };

typedef Packet { mtype kind; byte rank, lease, seq, block, sum }
typedef Slot { byte lease, turn, seq, seen, block, sum }
typedef Rank {
    mtype phase = VOTING;
    byte offer = 1;
    byte summed;         /* blocks */
    byte frontier, next; /* sequence numbers */
    byte held;           /* a bit for each result from the frontier on */
    byte halted_at;      /* the frontier that its Halt gave */
    bool is_probing, was_told_to_wait
}

/* It is kept sorted, so that the order of sending makes no new states. */
chan network = [32] of { mtype, byte, byte, byte, byte, byte };
chan passed_over = [32] of { mtype, byte, byte, byte, byte, byte };
Rank rank[RANKS];
Slot slot[SLOTS];
byte granted = 1, session, holder, turn, mishaps;
byte halts; /* a bit for each rank that has halted this session */
bool owner_is_active;

hidden Packet p, q;
hidden byte i, furthest;
#define FIELDS(x) x.kind, x.rank, x.lease, x.seq, x.block, x.sum
#define S slot[p.seq % SLOTS]
#define R rank[p.rank]

/* The network */

inline send(a_kind, a_rank, a_lease, a_seq, a_block, a_sum) {
    assert(nfull(network));
    network!!a_kind, a_rank, a_lease, a_seq, a_block, a_sum
}

/* A rank will ignore these whenever they come, so dropping them at once only saves states. */
#define IS_SPENT(x) (x.kind != CONTRIBUTION && (x.lease < session \
    || x.lease == session && x.kind != REFUSAL && x.seq < rank[x.rank].frontier))

/* Puts back what was passed over. */
inline tidy() {
    do
    :: len(network) > 0 -> network?FIELDS(q); passed_over!FIELDS(q)
    :: else -> break
    od;
    do
    :: len(passed_over) > 0 ->
        passed_over?FIELDS(q); if :: IS_SPENT(q) :: else -> network!!FIELDS(q) fi
    :: else -> break
    od;
    skip
}

inline take(position) {
    do
    :: position > 0 -> network?FIELDS(p); passed_over!FIELDS(p); position--
    :: else -> break
    od;
    network?FIELDS(p)
}

/* The switch */

inline aggregate() {
    if
    :: S.lease != p.lease || S.turn != turn || p.seq > S.seq ->
        S.lease = p.lease; S.turn = turn; S.seq = p.seq; S.seen = 0; S.block = p.block; S.sum = 0
    :: else
    fi;
#ifdef COUNTS_DUPLICATES
    if :: S.seen != ALL_RANKS -> S.seen = S.seen & ~(1 << p.rank) :: else fi;
#endif
    if
    :: p.seq < S.seq
    :: p.seq == S.seq && !(S.seen & 1 << p.rank) ->
        S.seen = S.seen | 1 << p.rank;
        S.sum = S.sum + p.sum;
        S.block = (S.block == p.block -> S.block : GARBAGE);
        for (i : 0 .. RANKS - 1) {
            if :: S.seen == ALL_RANKS -> send(RESULT, i, p.lease, p.seq, S.block, S.sum) :: else fi
        }
    :: p.seq == S.seq && S.seen == ALL_RANKS -> send(RESULT, p.rank, p.lease, p.seq, S.block, S.sum)
    :: else -> send(WAITING, p.rank, p.lease, p.seq, 0, 0)
    fi
}

inline admit() {
    if
    :: p.lease != granted -> send(REFUSAL, p.rank, p.lease, 0, 0, 0)
    :: p.lease == granted && owner_is_active -> send(BUSY, p.rank, p.lease, p.seq, 0, 0)
    :: else ->
#ifndef NO_TURNS
        turn = turn + (holder != p.lease);
#endif
        holder = p.lease;
        aggregate()
    fi
}

inline forget() {
    for (i : 0 .. SLOTS - 1) {
        slot[i].lease = 0; slot[i].turn = 0; slot[i].seq = 0;
        slot[i].seen = 0; slot[i].block = 0; slot[i].sum = 0
    }
    holder = 0; turn = 0; owner_is_active = false
}

/* The owner's long blocks overwrite cells, and leave the tags in place. */
inline displace() {
    holder = OWNER; owner_is_active = true;
    for (i : 0 .. SLOTS - 1) { slot[i].block = GARBAGE }
}

/* A rank */

#define BLOCK_OF(r, seq) (rank[r].summed + seq - rank[r].frontier)
#define IS_DONE(r) (rank[r].summed == BLOCKS)
#define IS_VOTING(r) (rank[r].phase == VOTING)
#define IS_LIVE(r) (rank[r].phase == LIVE)
#define IS_LEVEL(r) (rank[r].summed == rank[0].summed)
#define VOTES_FOR_SWITCH(r) (!rank[r].is_probing && rank[r].offer == rank[0].offer)
#define AWAITS_RESULT(r) (IS_LIVE(r) && rank[r].frontier < rank[r].next)

#define CAN_SEND(r) (IS_LIVE(r) && rank[r].next < rank[r].frontier + WINDOW \
                     && BLOCK_OF(r, rank[r].next) < BLOCKS)
#define HEARS_OFFER(r) (rank[r].offer != granted)
#define HEARS_ECHO(r) (IS_VOTING(r) && rank[r].is_probing && !HEARS_OFFER(r) && !owner_is_active)
#define HEARS_HALT(r) (IS_LIVE(r) && halts)
#define CAN_SETTLE(r) (rank[r].phase == HALTED && halts == ALL_RANKS)
#define CAN_ACT(r) (CAN_SEND(r) || HEARS_OFFER(r) || HEARS_HALT(r) || CAN_SETTLE(r))

#define CONTRIBUTE(r, n) send(CONTRIBUTION, r, session, n, BLOCK_OF(r, n), ONCE(r))

inline halt(who, doubts) {
    rank[who].is_probing = rank[who].is_probing || doubts;
    if
    :: IS_LIVE(who) ->
        rank[who].phase = HALTED; halts = halts | 1 << who;
        rank[who].halted_at = rank[who].frontier;
        rank[who].held = 0; rank[who].was_told_to_wait = false
    :: else
    fi
}

inline receive() {
    if
    :: R.phase != LIVE || p.lease != session -> skip
    :: else ->
        if
        :: p.kind == REFUSAL -> halt(p.rank, true)
        :: p.kind == BUSY && p.seq >= R.frontier && p.seq < R.next -> halt(p.rank, true)
        :: p.kind == WAITING && p.seq == R.frontier -> R.was_told_to_wait = true
        :: p.kind == RESULT && p.seq >= R.frontier && p.seq < R.next ->
            assert(p.block == BLOCK_OF(p.rank, p.seq) && p.sum == RIGHT_SUM);
            R.held = R.held | 1 << (p.seq - R.frontier);
            do
            :: R.held & 1 -> R.held = R.held >> 1; R.frontier++; R.summed++; R.was_told_to_wait = false
            :: else -> break
            od
        :: else
        fi
    fi
}

inline settle(r) {
    furthest = 0;
    for (i : 0 .. RANKS - 1) {
        furthest = (rank[i].halted_at > furthest -> rank[i].halted_at : furthest)
    }
    /* The furthest rank still has the records to replay, and this one has sent their packets. */
    assert(furthest - rank[r].frontier <= WINDOW && furthest <= rank[r].next);
#ifndef NO_REPLAY
    rank[r].summed = BLOCK_OF(r, furthest);
#endif
#ifdef RESUMES_TOO_EARLY
    rank[r].frontier = furthest;
#else
    rank[r].frontier = furthest + WINDOW;
#endif
    rank[r].next = rank[r].frontier;
    rank[r].phase = VOTING
}

inline vote() {
    assert(EVERY(IS_LEVEL));
    halts = 0;
    for (i : 0 .. RANKS - 1) {
        rank[i].halted_at = 0;
        if
        :: !EVERY(VOTES_FOR_SWITCH) -> rank[i].summed++
        :: else ->
            rank[i].phase = LIVE;
            if :: rank[i].offer != session -> rank[i].frontier = 0; rank[i].next = 0 :: else fi
        fi
    }
    session = (IS_LIVE(0) -> rank[0].offer : session)
}

#define HOLDS_AWAITED(r) (rank[r].frontier > rank[i].frontier \
                          || rank[r].held >> (rank[i].frontier - rank[r].frontier) & 1)

inline time_out() {
    for (i : 0 .. RANKS - 1) {
        if
#ifndef IGNORES_LOST_SUMS
        :: AWAITS_RESULT(i) && rank[i].was_told_to_wait && SOME(HOLDS_AWAITED) -> halt(i, true)
#endif
        :: else -> if :: AWAITS_RESULT(i) -> CONTRIBUTE(i, rank[i].frontier) :: else fi
        fi
    }
}

#define MISHAP mishaps < MISHAPS -> mishaps++

inline deliver() { if :: p.kind == CONTRIBUTION -> admit() :: else -> receive() fi }

#define STEPS_OF(r) \
    :: d_step { CAN_SEND(r) -> CONTRIBUTE(r, rank[r].next); rank[r].next++ } \
    :: d_step { HEARS_OFFER(r) -> rank[r].offer = granted; halt(r, true) } \
    :: d_step { HEARS_ECHO(r) -> rank[r].is_probing = false } \
    :: d_step { HEARS_HALT(r) -> halt(r, false) } \
    :: d_step { CAN_SETTLE(r) -> settle(r); tidy() } \
    :: d_step { mishaps < MISHAPS && IS_LIVE(r) -> mishaps++; halt(r, true) }

active proctype group() {
    byte position;
    do
    :: EVERY(IS_DONE) -> break
    :: else ->
        if
        STEPS_OF(0)
        STEPS_OF(1)
#if RANKS > 2
        STEPS_OF(2)
#endif
        :: d_step { EVERY(IS_VOTING) -> vote(); tidy() }
        :: d_step { owner_is_active -> owner_is_active = false }
        /* Timers wait until nothing else can move, or one rank could starve the others for ever. */
        :: d_step { len(network) == 0 && !SOME(CAN_ACT) && SOME(AWAITS_RESULT) -> time_out(); skip }
        :: atomic {
            len(network) > 0 ->
            do :: position + 1 < len(network) -> position++ :: break od;
            if
            :: d_step { take(position); deliver(); tidy() }
            :: d_step { MISHAP; take(position); tidy() } /* a loss */
            :: d_step { MISHAP; take(position); deliver(); network!!FIELDS(p); tidy() } /* a duplicate */
            fi
        }
        :: d_step { MISHAP; forget() }
        :: d_step { MISHAP; displace(); skip }
        :: d_step { MISHAP; granted++ }
        fi
    od
}
