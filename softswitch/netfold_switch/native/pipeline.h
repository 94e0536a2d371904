/* Runs a compiled program as v1model does: ingress, replication, then egress for each copy. */
#ifndef DATAPLANE_PIPELINE_H
#define DATAPLANE_PIPELINE_H

#include <pthread.h>

#include "tables.h"

enum { DROP_PORT = 511, MULTICAST_GROUPS = 65536, MAX_FRAME_BYTES = 16384 };

struct program {
    /* Parses and runs ingress. Returns mcast_grp << 16 | egress_spec. */
    uint32_t (*ingress)(void *state, const uint8_t *frame, uint32_t size, uint32_t port,
                        uint64_t now_us);
    /* Runs egress and deparses. Returns the frame's size, or 0 if it is dropped. */
    uint32_t (*egress)(void *state, uint32_t port, uint32_t instance, uint32_t is_replica,
                       uint8_t *frame);
    void *state, *saved_state;
    size_t egress_state_bytes; /* the start of the state, which egress may change */
    size_t growth_bytes;       /* the most that the program can add to a frame */
};

struct replica {
    uint16_t port, instance;
};

struct multicast_group {
    const struct replica *replicas; /* owned by Python */
    size_t count;
};

struct pipeline {
    pthread_mutex_t lock; /* held for a batch of packets, or for a change from the control plane */
    struct program program;
    struct multicast_group groups[MULTICAST_GROUPS];
};

/* Where the frames that leave a pipeline go. */
struct sink {
    uint8_t *(*reserve)(struct sink *sink, size_t max_bytes); /* NULL drops the frame */
    void (*commit)(struct sink *sink, uint32_t port, uint8_t *frame, uint32_t size);
};

EXPORT struct pipeline *pipeline_new(void);
EXPORT void pipeline_free(struct pipeline *pipeline);
EXPORT void pipeline_lock(struct pipeline *pipeline);
EXPORT void pipeline_unlock(struct pipeline *pipeline);

/* These three need the lock. Loading deletes the multicast groups. */
EXPORT void pipeline_load(struct pipeline *pipeline, const struct program *program);
EXPORT void pipeline_set_group(struct pipeline *pipeline, uint16_t id,
                               const struct replica *replicas, size_t count);
void pipeline_process(struct pipeline *pipeline, const uint8_t *frame, size_t size, uint32_t port,
                      uint64_t now_us, struct sink *sink);

/* Processes one frame without sockets. Each frame that leaves is written after two 32-bit words,
 * its port and its size. Returns the number of bytes written. */
EXPORT size_t pipeline_inject(struct pipeline *pipeline, const uint8_t *frame, size_t size,
                              uint32_t port, uint64_t now_us, uint8_t *output, size_t capacity);

#endif
