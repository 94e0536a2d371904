#include "pipeline.h"

#include <stdlib.h>
#include <string.h>

struct pipeline *pipeline_new(void) {
    struct pipeline *pipeline = calloc(1, sizeof *pipeline);
    if (pipeline) pthread_mutex_init(&pipeline->lock, NULL);
    return pipeline;
}

void pipeline_free(struct pipeline *pipeline) {
    pthread_mutex_destroy(&pipeline->lock);
    free(pipeline);
}

void pipeline_lock(struct pipeline *pipeline) { pthread_mutex_lock(&pipeline->lock); }
void pipeline_unlock(struct pipeline *pipeline) { pthread_mutex_unlock(&pipeline->lock); }

void pipeline_load(struct pipeline *pipeline, const struct program *program) {
    if (pipeline->program.ingress) memset(pipeline->groups, 0, sizeof pipeline->groups);
    pipeline->program = *program;
}

void pipeline_set_group(struct pipeline *pipeline, uint16_t id, const struct replica *replicas,
                        size_t count) {
    pipeline->groups[id] = (struct multicast_group){replicas, count};
}

static void run_egress(const struct program *program, struct replica replica, bool is_replica,
                       size_t size, struct sink *sink) {
    uint8_t *frame = sink->reserve(sink, size + program->growth_bytes);
    if (!frame) return;
    uint32_t written =
        program->egress(program->state, replica.port, replica.instance, is_replica, frame);
    if (written) sink->commit(sink, replica.port, frame, written);
}

void pipeline_process(struct pipeline *pipeline, const uint8_t *frame, size_t size, uint32_t port,
                      uint64_t now_us, struct sink *sink) {
    const struct program *program = &pipeline->program;
    if (!program->ingress || size > MAX_FRAME_BYTES) return;
    uint32_t verdict = program->ingress(program->state, frame, (uint32_t)size, port, now_us);
    uint16_t mcast_grp = (uint16_t)(verdict >> 16), egress_spec = (uint16_t)verdict;
    if (mcast_grp == 0) {
        if (egress_spec != DROP_PORT)
            run_egress(program, (struct replica){egress_spec, 0}, false, size, sink);
        return;
    }
    const struct multicast_group *group = &pipeline->groups[mcast_grp];
    /* Each copy enters egress with the state that ingress left. */
    memcpy(program->saved_state, program->state, program->egress_state_bytes);
    for (size_t i = 0; i < group->count; i++) {
        if (i) memcpy(program->state, program->saved_state, program->egress_state_bytes);
        run_egress(program, group->replicas[i], true, size, sink);
    }
}

struct buffer_sink {
    struct sink sink;
    uint8_t *next, *end;
};

enum { RECORD_BYTES = 2 * sizeof(uint32_t) };

static uint8_t *reserve_in_buffer(struct sink *sink, size_t max_bytes) {
    struct buffer_sink *buffer = (struct buffer_sink *)sink;
    bool fits = (size_t)(buffer->end - buffer->next) >= RECORD_BYTES + max_bytes;
    return fits ? buffer->next + RECORD_BYTES : NULL;
}

static void commit_to_buffer(struct sink *sink, uint32_t port, uint8_t *frame, uint32_t size) {
    struct buffer_sink *buffer = (struct buffer_sink *)sink;
    memcpy(buffer->next, (uint32_t[]){port, size}, RECORD_BYTES);
    buffer->next = frame + size;
}

size_t pipeline_inject(struct pipeline *pipeline, const uint8_t *frame, size_t size, uint32_t port,
                       uint64_t now_us, uint8_t *output, size_t capacity) {
    struct buffer_sink buffer = {{reserve_in_buffer, commit_to_buffer}, output, output + capacity};
    pipeline_lock(pipeline);
    pipeline_process(pipeline, frame, size, port, now_us, &buffer.sink);
    pipeline_unlock(pipeline);
    return (size_t)(buffer.next - output);
}
