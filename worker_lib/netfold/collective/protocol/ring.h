/* A member's part in the ring, free of I/O: it gives bytes for the next member, and takes bytes from
 * the previous one. Both ends know the schedule, so a frame does not say which blocks it holds.
 *
 * A segment is cut into a slice for each of the n members, and has two phases.
 *
 *   The round     In n - 1 steps, every member's ballot reaches every other. Beside each ballot goes
 *                 a slice's exponents, merged on the way, so that each member ends with one slice's
 *                 agreed exponents. For a small tensor, the members' rows go there instead.
 *   The sum       Each member starts that slice on its way, a chunk at a time. A chunk is added to
 *                 for n - 1 steps, and its total is passed on for n - 1 more. This is Patarasuk and
 *                 Yuan's reduce-scatter and all-gather. A frame is a chunk's exponents and words.
 *
 * If the tensor has shards, a slice is those of one member, and its chunks make half of that journey.
 * A sum ends at its owner, and a copy starts there.
 *
 * A chunk is received, added to and sent on in one place, which is a chunk of the host. */
#ifndef NETFOLD_RING_H
#define NETFOLD_RING_H

#include <sys/uio.h>

#include "protocol/host.h"

enum ring_state {
    RING_IDLE,
    RING_IN_ROUND,
    RING_SUMMING,
    /* The ring cannot go on from these. */
    RING_LOST_PREVIOUS,
    RING_LOST_NEXT,
    RING_GARBLED, /* the previous member sent what does not fit this segment */
};

/* What a member tells all the others before each segment. ring.py says what the fields mean. */
struct ballot {
    uint64_t salt, lease, partner;
    double ring_share, min_split_bytes;
    uint32_t order;
    uint16_t divided, nonfinite;
};

struct segment {
    struct host *host;
    struct walk walk;
    uint64_t first, count; /* its blocks. With none, the round carries no exponents */
    uint32_t position, members;
    uint32_t chunk_blocks; /* at most a third of a chunk, since a block that is not finite grows */
    /* For a small tensor, its rows, and each position's first row and number of rows. */
    uint32_t row_bytes;
    uint8_t *rows;
    const uint32_t *row_spans;
    /* For a tensor that has shards, each position's first shard and number of shards. */
    const uint32_t *shard_spans;
};

/* Python reads this in place. */
struct ring_status {
    uint32_t state;
    uint32_t agreed; /* whether the ballots so far all name this member's collective */
    uint64_t received_bytes, sent_bytes;
};

struct ring;

EXPORT struct ring *ring_new(void);
EXPORT void ring_free(struct ring *ring);
EXPORT struct ring_status *ring_status(struct ring *ring);

/* `ballots` has room for one from each position, and holds this member's. */
EXPORT void ring_begin_round(struct ring *ring, const struct segment *segment,
                             struct ballot *ballots);
/* Sums the segment of the last round. */
EXPORT void ring_begin_sum(struct ring *ring);

/* Takes note of the host's tasks that are done. */
EXPORT void ring_advance(struct ring *ring);

/* These two say where bytes can be sent from or received to, and return how many. */
EXPORT size_t ring_outgoing(struct ring *ring, struct iovec parts[2]);
EXPORT size_t ring_incoming(struct ring *ring, struct iovec *room);
EXPORT void ring_sent(struct ring *ring, size_t size);
EXPORT void ring_received(struct ring *ring, size_t size);
void ring_stop(struct ring *ring, enum ring_state why);

#endif
