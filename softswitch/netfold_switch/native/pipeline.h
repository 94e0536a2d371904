/* Holds the running program and its replication groups, and takes frames through them. */
#ifndef DATAPLANE_PIPELINE_H
#define DATAPLANE_PIPELINE_H

#include <pthread.h>

#include "packet.h"
#include "tables.h"

enum {
    /* A clone session is kept as a group, after the multicast groups. */
    FIRST_CLONE_SESSION = 65536,
    GROUPS = FIRST_CLONE_SESSION + 32768,
    /* A program could otherwise keep one frame circling, and hold up all the others. */
    MAX_PASSES = 1024,
    SCRATCH_BYTES = 64 << 20,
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
    struct multicast_group groups[GROUPS];
    uint8_t scratch[SCRATCH_BYTES]; /* Its pages cost nothing until they are used. */
};

/* Where the frames that leave a pipeline go. */
struct sink {
    uint8_t *(*reserve)(struct sink *sink, size_t max_bytes); /* NULL drops the frame */
    void (*commit)(struct sink *sink, uint32_t port, uint8_t *frame, uint32_t size);
};

/* One frame's way through the switch, with all its copies and passes. */
struct traversal {
    const struct program *program;
    const struct multicast_group *groups;
    struct sink *sink;
    uint64_t now_us;
    uint8_t *unused, *end; /* of the scratch memory */
    unsigned passes;
};

/* Returns memory that lasts as long as the traversal, or NULL if there is no more. */
static inline void *borrow(struct traversal *traversal, size_t size) {
    uint8_t *start = traversal->unused + -(uintptr_t)traversal->unused % 64;
    if (start > traversal->end || size > (size_t)(traversal->end - start)) return NULL;
    traversal->unused = start + size;
    return start;
}

/* Returns the state for one more pass, or NULL if the frame has had all that it may. */
static inline struct packet *begin_pass(struct traversal *traversal) {
    if (++traversal->passes > MAX_PASSES) return NULL;
    return borrow(traversal, traversal->program->state_bytes);
}

/* Each architecture has its own traffic manager. */
void v1model_receive(struct traversal *traversal, const uint8_t *frame, uint32_t size, uint32_t port);
void tna_receive(struct traversal *traversal, const uint8_t *frame, uint32_t size, uint32_t port);

EXPORT struct pipeline *pipeline_new(void);
EXPORT void pipeline_free(struct pipeline *pipeline);
EXPORT void pipeline_lock(struct pipeline *pipeline);
EXPORT void pipeline_unlock(struct pipeline *pipeline);

/* These three need the lock. Loading deletes the groups. */
EXPORT void pipeline_load(struct pipeline *pipeline, const struct program *program);
EXPORT void pipeline_set_group(struct pipeline *pipeline, uint32_t id,
                               const struct replica *replicas, size_t count);
void pipeline_process(struct pipeline *pipeline, const uint8_t *frame, size_t size, uint32_t port,
                      uint64_t now_us, struct sink *sink);

/* Processes one frame without sockets. Each frame that leaves is written after two 32-bit words,
 * its port and its size. Returns the number of bytes written. */
EXPORT size_t pipeline_inject(struct pipeline *pipeline, const uint8_t *frame, size_t size,
                              uint32_t port, uint64_t now_us, uint8_t *output, size_t capacity);

#endif
