/* v1model's traffic manager. It clones, resubmits, replicates and recirculates in BMv2's order. */
#include <string.h>

#include "pipeline.h"

/* The values of standard_metadata.instance_type. */
enum { NORMAL, INGRESS_CLONE, EGRESS_CLONE, RECIRCULATED = 4, REPLICATION, RESUBMITTED };

static void run_ingress(struct traversal *, struct packet arrival);
static void replicate(struct traversal *, struct packet *, uint32_t group_id);

/* A later pass has port 0 unless the program preserves `ingress_port`. */
static struct packet later_pass(const struct packet *origin, uint32_t instance_type,
                                const uint8_t *frame, uint32_t size) {
    return (struct packet){.frame = frame,
                           .origin = origin,
                           .now_us = origin->now_us,
                           .frame_bytes = size,
                           .instance_type = instance_type};
}

/* Returns the group of the clone session that the packet asks for, and forgets the request. */
static uint32_t take_clone_request(struct packet *packet) {
    uint32_t group_id = FIRST_CLONE_SESSION + packet->clone_session - 1;
    packet->clone_session = 0;
    return group_id;
}

static void clone_after_ingress(struct traversal *traversal, struct packet *packet) {
    uint32_t group_id = take_clone_request(packet);
    struct packet *clone = begin_pass(traversal);
    if (!clone) return;
    *clone = later_pass(packet, INGRESS_CLONE, packet->frame, packet->frame_bytes);
    traversal->program->ingress(clone); /* A clone is parsed, and skips the control. */
    replicate(traversal, clone, group_id);
}

static struct packet *clone_after_egress(struct traversal *traversal, const struct packet *packet) {
    struct packet *clone = begin_pass(traversal);
    if (!clone) return NULL;
    memcpy(clone, packet, traversal->program->state_bytes);
    clone->origin = packet;
    clone->instance_type = EGRESS_CLONE;
    clone->recirculate_list = 0;
    traversal->program->inherit(clone);
    return clone;
}

static void run_egress(struct traversal *traversal, struct packet *packet, struct replica to) {
    const struct program *program = traversal->program;
    packet->port = to.port;
    packet->instance = to.instance;
    bool leaves = program->egress(packet);
    struct packet *clone = packet->clone_session ? clone_after_egress(traversal, packet) : NULL;

    size_t max_bytes = packet->payload_bytes + program->growth_bytes;
    if (leaves && packet->recirculate_list) {
        uint8_t *frame = borrow(traversal, max_bytes);
        if (frame)
            run_ingress(traversal,
                        later_pass(packet, RECIRCULATED, frame, program->deparse(packet, frame)));
    } else if (leaves) {
        struct sink *sink = traversal->sink;
        uint8_t *frame = sink->reserve(sink, max_bytes);
        uint32_t size = frame ? program->deparse(packet, frame) : 0;
        if (size > ~packet->truncation) size = ~packet->truncation;
        if (size) sink->commit(sink, to.port, frame, size);
    }
    if (clone) replicate(traversal, clone, take_clone_request(clone));
}

/* Each copy enters egress with the state that the packet has now, but whole. */
static void replicate(struct traversal *traversal, struct packet *packet, uint32_t group_id) {
    const struct multicast_group *group = &traversal->groups[group_id];
    size_t changed_bytes = traversal->program->egress_state_bytes;
    void *saved = borrow(traversal, changed_bytes);
    if (!saved) return;
    packet->truncation = 0;
    memcpy(saved, packet, changed_bytes);
    for (size_t i = 0; i < group->count; i++) {
        if (i) memcpy(packet, saved, changed_bytes);
        run_egress(traversal, packet, group->replicas[i]);
    }
}

static inline void run_ingress(struct traversal *traversal, struct packet arrival) {
    struct packet *packet = begin_pass(traversal);
    if (!packet || arrival.frame_bytes > MAX_FRAME_BYTES) return;
    *packet = arrival;
    traversal->program->ingress(packet);
    if (packet->clone_session) clone_after_ingress(traversal, packet);
    if (packet->resubmit_list) {
        run_ingress(traversal, later_pass(packet, RESUBMITTED, packet->frame, packet->frame_bytes));
    } else if (packet->group) {
        packet->instance_type = REPLICATION;
        replicate(traversal, packet, packet->group);
    } else if (packet->egress_port != DROP_PORT) {
        packet->instance_type = NORMAL;
        run_egress(traversal, packet, (struct replica){(uint16_t)packet->egress_port, 0});
    }
}

void v1model_receive(struct traversal *traversal, const uint8_t *frame, uint32_t size,
                     uint32_t port) {
    run_ingress(traversal, (struct packet){.frame = frame,
                                           .now_us = traversal->now_us,
                                           .frame_bytes = size,
                                           .port = port});
}
