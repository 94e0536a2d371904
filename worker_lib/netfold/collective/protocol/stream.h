/* One member's packets under one lease: the switch path, free of I/O.
 *
 * Packets are numbered on from one run to the next, and run.h says what each carries.
 *
 * The frontier is the first result that this rank lacks. Results are applied in order, so the
 * tensor holds sums before the frontier and untouched inputs from there on. A packet is sent only
 * within one window of the frontier, so ranks' frontiers differ by at most a window, and 2 * window
 * slots are enough. The rank keeps that many results too, to serve peers when the switch dies. */
#ifndef NETFOLD_STREAM_H
#define NETFOLD_STREAM_H

#include "codec/feed.h"
#include "protocol/throughput.h"
#include "protocol/wire.h"

enum state {
    PROBING, /* the switch has yet to confirm the lease */
    IDLE,
    RUNNING,
    /* From here on the stream sends nothing but a release until it is restarted. */
    MET_NONFINITE, /* the next block holds a NaN or an infinity, which needs the ring */
    DAMAGED,       /* a sum keeps failing its check */
    SILENT,
    UNREACHABLE,
    REFUSED,
    TURNED_AWAY, /* another lease holds the region that this one borrows */
};

struct stream_config {
    uint64_t lease, secret;
    uint64_t key; /* the group's, which salts the check word */
    uint32_t member, members;
    uint32_t words;  /* in a block */
    uint32_t window; /* in packets */
    uint32_t lead;   /* how far ahead a block is announced: one window, or two */
    uint32_t slots;  /* the packets rotate through this many places */
    uint32_t span;   /* each place takes this many of the switch's slots */
    bool short_asks; /* whether to ask for a selective sum with a header alone, or else with zeros */
};

/* Python reads this in place. */
struct stream_status {
    uint32_t state, frontier;
    uint32_t provisional; /* whether the frontier lies inside a selective run */
    bool shares_region;   /* the switch has said that other leases use the region too */
    bool holds_region;    /* this member has contributed since its last release */
    uint64_t runs;       /* begun so far, chained ones included */
    uint64_t next_block; /* the first of the latest run that is not yet summed */
    uint64_t retransmits, bad_packets, failed_checks;
    double progress_s;   /* when the frontier last moved */
    double last_reply_s; /* when the switch last spoke of a result that is awaited */
    double timer_s;      /* when stream_emit next has work, if no packet comes */
    /* The minimum, the sum and the number of round-trip times, over full packets sent only once. */
    double min_round_trip_s, round_trip_total_s;
    uint64_t round_trips;
    struct throughput throughput;
};

/* Holds packets of one size, end to end. */
struct packet_buffer {
    uint8_t *bytes;
    size_t capacity, count;
};

struct batch {
    struct packet_buffer header_only, full;
};

struct stream;

EXPORT struct stream *stream_new(const struct stream_config *config);
EXPORT void stream_free(struct stream *stream);
EXPORT struct stream_status *stream_status(struct stream *stream);

/* Forgets any run. An IDLE stream goes on from `seq`; a PROBING one asks the switch first. */
EXPORT void stream_restart(struct stream *stream, uint32_t state, uint32_t seq);

/* Keeps no more than this many packets unanswered, so that their results fit the socket's buffer. */
EXPORT void stream_limit_flight(struct stream *stream, uint32_t packets);

/* Sums blocks [first, end) of the feed. The members' sums check out only if their `salt` agrees. */
EXPORT void stream_begin(struct stream *stream, const struct feed *feed, uint64_t first,
                         uint64_t end, uint64_t salt, double now_s);

/* Names the whole tensor that is to be summed after the current run. If every rank does so in time,
 * its run is chained: it begins by itself, and `runs` grows. The feed must not need `agree`. */
EXPORT void stream_chain(struct stream *stream, const struct feed *feed, uint64_t blocks,
                         uint64_t salt);

/* Adds packets that are due to an empty batch. It stops after one GSO batch of full ones, so call
 * it until it adds none. */
EXPORT void stream_emit(struct stream *stream, double now_s, struct batch *batch);
EXPORT void stream_receive(struct stream *stream, const uint8_t *packet, size_t size, double now_s);
size_t stream_packet_bytes(const struct stream *stream);

/* Writes the result `seq` as a packet for a peer, and returns its size: 0 if it is not held. */
EXPORT size_t stream_copy_result(const struct stream *stream, uint32_t seq, uint8_t *packet);

/* Takes in a peer's copy of a result, whatever the state. Results from `limit` on are not applied,
 * even those held: some other rank lacks them, and needs this rank's input to make them again. */
EXPORT void stream_apply_replay(struct stream *stream, const uint8_t *packet, size_t size,
                                uint32_t limit, double now_s);

#endif
