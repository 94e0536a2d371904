/* A fuzzer's input, read as a script of choices. Past its end, every choice is 0. */
#include <stdlib.h>
#include <string.h>

#include "codec/view.h"

struct script {
    const uint8_t *next;
    size_t left;
};

static inline void take_bytes(struct script *script, void *target, size_t size) {
    size_t given = size < script->left ? size : script->left;
    memset(target, 0, size);
    memcpy(target, script->next, given);
    script->next += given, script->left -= given;
}

static inline uint32_t choose(struct script *script, uint32_t choices) {
    uint8_t byte;
    take_bytes(script, &byte, 1);
    return byte % choices;
}

/* Repeats a few bytes of the script, so that a payload does not use it up. */
static inline void fill(struct script *script, void *target, size_t size) {
    uint8_t pattern[7];
    take_bytes(script, pattern, sizeof pattern);
    for (size_t i = 0; i < size; i++) ((uint8_t *)target)[i] = pattern[i % sizeof pattern];
}

/* Its buffers have their exact sizes, so the sanitizer sees one byte too many. */
static inline struct tensor new_tensor(struct script *script, uint32_t ranks, uint32_t shard_count) {
    struct tensor tensor = {.element = choose(script, UINT64 + 1), .words = 64, .ranks = ranks};
    tensor.lane_bits = is_scaled(&tensor) ? 16 << choose(script, 2) : 8 * element_bytes(&tensor);
    tensor.divisor = is_scaled(&tensor) && choose(script, 2) ? ranks : 1;
    tensor.length = 1 + 5 * choose(script, 256);
    size_t size = tensor.length * element_bytes(&tensor);
    if (!shard_count) {
        fill(script, tensor.data = malloc(size), size);
        return tensor;
    }
    struct shard *shards = calloc(shard_count, sizeof *shards);
    for (uint32_t i = 0; i < shard_count; i++) {
        shards[i] = (struct shard){malloc(size), i ? NULL : malloc(size), tensor.length, i};
        fill(script, shards[i].source, size);
    }
    tensor.shards = shards, tensor.shard_count = shard_count;
    return tensor;
}

static inline void free_tensor(struct tensor *tensor) {
    for (uint32_t i = 0; i < tensor->shard_count; i++)
        free(tensor->shards[i].source), free(tensor->shards[i].target);
    free((void *)tensor->shards);
    free(tensor->data);
}
