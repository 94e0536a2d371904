/* A member of a ring votes and sums, and the previous member sends it any bytes, in any pieces. */
#include "protocol/ring.h"
#include "script.h"

enum { MAX_MEMBERS = 4, MAX_HEAD_BYTES = 64, RECORD_BYTES = 8192 };

static void exchange(struct script *script, struct ring *ring, struct host *host) {
    const struct ring_status *status = ring_status(ring);
    while (script->left && (status->state == RING_IN_ROUND || status->state == RING_SUMMING)) {
        struct iovec parts[2], room;
        uint32_t shortfall = choose(script, 4);
        host_work(host);
        ring_advance(ring);
        size_t size = ring_outgoing(ring, parts);
        if (size) ring_sent(ring, size > shortfall ? size - shortfall : size);
        if (!(size = ring_incoming(ring, &room))) continue;
        size = size > shortfall ? size - shortfall : size;
        (size <= MAX_HEAD_BYTES ? take_bytes : fill)(script, room.iov_base, size);
        ring_received(ring, size);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const uint32_t spans[2 * MAX_MEMBERS] = {0, 1, 1, 1, 2, 1, 3, 1};
    static void *memory;
    static struct ring *ring;
    if (!memory) memory = aligned_alloc(4096, host_memory_bytes()), ring = ring_new();
    memset(memory, 0, RECORD_BYTES);

    struct script script = {data, size};
    struct host *host = host_new(memory, 0, 1);
    struct segment segment = {host, .row_spans = spans, .shard_spans = spans};
    segment.members = 2 + choose(&script, MAX_MEMBERS - 1);
    segment.position = choose(&script, segment.members);
    segment.chunk_blocks = 1 + choose(&script, 4);
    enum { ALL_REDUCE, SHARDS, SMALL } form = choose(&script, 3);
    struct tensor tensor = new_tensor(&script, segment.members, form == SHARDS ? segment.members : 0);
    if (form == SMALL) {
        segment.row_bytes = 1 + choose(&script, 256);
        segment.rows = calloc(segment.members, segment.row_bytes);
    } else if (form == SHARDS) {
        segment.walk = (struct walk){.depth = tensor_blocks(&tensor), .kind = BY_SHARD};
        segment.count = segment.members * tensor_blocks(&tensor);
    } else {
        segment.count = tensor_blocks(&tensor);
    }
    host_attach(host, &tensor, NULL);

    struct ballot *ballots = calloc(segment.members, sizeof *ballots);
    ring_begin_round(ring, &segment, ballots);
    exchange(&script, ring, host);
    if (ring_status(ring)->state == RING_IDLE && ring_status(ring)->agreed && segment.count) {
        ring_begin_sum(ring);
        exchange(&script, ring, host);
    }
    free(ballots), free(segment.rows);
    free_tensor(&tensor);
    host_free(host);
    return 0;
}
