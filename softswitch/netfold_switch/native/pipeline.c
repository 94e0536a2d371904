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

void pipeline_set_group(struct pipeline *pipeline, uint32_t id, const struct replica *replicas,
                        size_t count) {
    pipeline->groups[id] = (struct multicast_group){replicas, count};
}

void pipeline_process(struct pipeline *pipeline, const uint8_t *frame, size_t size, uint32_t port,
                      uint64_t now_us, struct sink *sink) {
    if (!pipeline->program.ingress || size > MAX_FRAME_BYTES) return;
    struct traversal traversal = {.program = &pipeline->program,
                                  .groups = pipeline->groups,
                                  .sink = sink,
                                  .now_us = now_us,
                                  .unused = pipeline->scratch,
                                  .end = pipeline->scratch + SCRATCH_BYTES};
    if (pipeline->program.architecture == TNA) tna_receive(&traversal, frame, (uint32_t)size, port);
    else v1model_receive(&traversal, frame, (uint32_t)size, port);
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
