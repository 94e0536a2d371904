/* v1model's traffic manager. It clones, resubmits, replicates and recirculates in BMv2's order. */
#include <string.h>

#include "pipeline.h"

/* The values of standard_metadata.instance_type. */
enum { NORMAL, INGRESS_CLONE, EGRESS_CLONE, RECIRCULATED = 4, REPLICATION, RESUBMITTED };

static void run_ingress(struct traversal *, struct packet *);
static void replicate(struct traversal *, struct packet *, uint32_t group_id);

/* Returns the state of a packet that is about to be parsed, or NULL. Its port is 0, as that of a
 * later pass is on BMv2 unless the program preserves `ingress_port`. */
static struct packet *arrival(struct traversal *traversal, const uint8_t *frame, uint32_t size,
                              const struct packet *origin, uint32_t instance_type) {
    struct packet *packet = size <= MAX_FRAME_BYTES ? begin_pass(traversal) : NULL;
    if (!packet) return NULL;
    packet->frame = frame;
    packet->frame_bytes = size;
    packet->origin = origin;
    packet->instance_type = instance_type;
    packet->now_us = traversal->now_us;
    packet->port = 0;
    return packet;
}

/* Returns the group of the clone session that the packet asks for, and forgets the request. */
static uint32_t take_clone_request(struct packet *packet) {
    uint32_t group_id = FIRST_CLONE_SESSION + packet->clone_session - 1;
    packet->clone_session = 0;
    return group_id;
}

__attribute__((cold)) static void clone_after_ingress(struct traversal *traversal,
                                                      struct packet *packet) {
    uint32_t group_id = take_clone_request(packet);
    struct packet *clone =
        arrival(traversal, packet->frame, packet->frame_bytes, packet, INGRESS_CLONE);
    if (!clone) return;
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

static inline void transmit(struct traversal *traversal, struct packet *packet) {
    const struct program *program = traversal->program;
    struct sink *sink = traversal->sink;
    uint8_t *frame = sink->reserve(sink, packet->payload_bytes + program->growth_bytes);
    uint32_t size = frame ? program->deparse(packet, frame) : 0;
    if (size > ~packet->truncation) size = ~packet->truncation;
    if (size) sink->commit(sink, packet->port, frame, size);
}

static void recirculate(struct traversal *traversal, struct packet *packet) {
    const struct program *program = traversal->program;
    uint8_t *frame = borrow(traversal, packet->payload_bytes + program->growth_bytes);
    if (!frame) return;
    uint32_t size = program->deparse(packet, frame);
    run_ingress(traversal, arrival(traversal, frame, size, packet, RECIRCULATED));
}

/* This is kept out of line, so that the usual packet's way stays short. */
__attribute__((cold, noinline)) static void clone_or_recirculate(struct traversal *traversal,
                                                                 struct packet *packet, bool leaves) {
    struct packet *clone = packet->clone_session ? clone_after_egress(traversal, packet) : NULL;
    if (leaves && packet->recirculate_list) recirculate(traversal, packet);
    else if (leaves) transmit(traversal, packet);
    if (clone) replicate(traversal, clone, take_clone_request(clone));
}

static inline void run_egress(struct traversal *traversal, struct packet *packet, struct replica to) {
    packet->port = to.port;
    packet->instance = to.instance;
    bool leaves = traversal->program->egress(packet);
    if (packet->clone_session | packet->recirculate_list)
        clone_or_recirculate(traversal, packet, leaves);
    else if (leaves) transmit(traversal, packet);
}

/* Each copy enters egress with the state that the packet has now, but whole. */
static void replicate(struct traversal *traversal, struct packet *packet, uint32_t group_id) {
    const struct multicast_group *group = &traversal->groups[group_id];
    const struct program *program = traversal->program;
    struct packet *saved = borrow(traversal, program->state_bytes);
    if (!saved) return;
    packet->truncation = 0;
    program->copy_egress_fields(saved, packet);
    for (size_t i = 0; i < group->count; i++) {
        if (i) program->copy_egress_fields(packet, saved);
        run_egress(traversal, packet, group->replicas[i]);
    }
}

static void run_ingress(struct traversal *traversal, struct packet *packet) {
    if (!packet) return;
    traversal->program->ingress(packet);
    if (packet->clone_session) clone_after_ingress(traversal, packet);
    if (packet->resubmit_list) {
        run_ingress(traversal,
                    arrival(traversal, packet->frame, packet->frame_bytes, packet, RESUBMITTED));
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
    struct packet *packet = arrival(traversal, frame, size, NULL, NORMAL);
    if (packet) packet->port = port;
    run_ingress(traversal, packet);
}
