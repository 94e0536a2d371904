/* Tofino's traffic manager. Only bytes pass from ingress to egress, and from one pass to the next. */
#include <string.h>

#include "pipeline.h"

enum {
    MIN_FRAME_BYTES = 60, /* Ethernet pads a frame to this size. */
    HEADROOM_BYTES = 64,  /* A parser first reads intrinsic metadata, which the program puts here. */
};

static uint8_t *borrow_frame(struct traversal *traversal, size_t max_bytes) {
    uint8_t *memory = borrow(traversal, HEADROOM_BYTES + max_bytes);
    return memory ? memory + HEADROOM_BYTES : NULL;
}

static void transmit(struct traversal *traversal, const uint8_t *frame, uint32_t size,
                     uint32_t port) {
    const struct program *program = traversal->program;
    if (port % program->ports_per_pipe == program->recirculation_port) {
        tna_receive(traversal, frame, size, port);
        return;
    }
    uint8_t *copy = size ? traversal->sink->reserve(traversal->sink, size) : NULL;
    if (copy) traversal->sink->commit(traversal->sink, port, memcpy(copy, frame, size), size);
}

/* `queued` is the packet as ingress left it, and `state` is memory for egress. */
static void dequeue(struct traversal *traversal, const struct packet *queued, struct replica to,
                    struct packet *state) {
    const struct program *program = traversal->program;
    if (queued->bypass_egress) {
        transmit(traversal, queued->frame, queued->frame_bytes, to.port);
        return;
    }
    *state = (struct packet){.frame = queued->frame,
                             .now_us = queued->now_us,
                             .frame_bytes = queued->frame_bytes,
                             .port = to.port,
                             .instance = to.instance};
    if (!program->egress(state)) return;
    uint8_t *frame = borrow(traversal, state->payload_bytes + program->growth_bytes);
    if (frame) transmit(traversal, frame, program->deparse(state, frame), to.port);
}

void tna_receive(struct traversal *traversal, const uint8_t *frame, uint32_t size, uint32_t port) {
    const struct program *program = traversal->program;
    uint32_t padded_bytes = size < MIN_FRAME_BYTES ? MIN_FRAME_BYTES : size;
    struct packet *packet = begin_pass(traversal);
    uint8_t *padded = borrow_frame(traversal, padded_bytes);
    if (!packet || !padded || size > MAX_FRAME_BYTES) return;
    memset(padded, 0, MIN_FRAME_BYTES);
    *packet = (struct packet){.frame = memcpy(padded, frame, size),
                              .now_us = traversal->now_us,
                              .frame_bytes = padded_bytes,
                              .port = port};
    if (!program->ingress(packet)) return;

    uint8_t *deparsed = borrow_frame(traversal, packet->payload_bytes + program->growth_bytes);
    if (!deparsed) return;
    struct packet queued = *packet;
    queued.frame_bytes = program->deparse_ingress(packet, deparsed);
    queued.frame = deparsed;
    /* Unlike v1model's, a packet may have both a port and a group. */
    if (queued.egress_port != DROP_PORT)
        dequeue(traversal, &queued, (struct replica){(uint16_t)queued.egress_port, 0}, packet);
    const struct multicast_group *group = &traversal->groups[queued.group];
    for (size_t i = 0; i < group->count; i++) dequeue(traversal, &queued, group->replicas[i], packet);
}
