/* The externs that keep state of their own: meters and random numbers. */
#include <math.h>
#include <stdlib.h>

#include "tables.h"

enum color { GREEN, YELLOW, RED };

struct bucket {
    double per_s, burst, tokens;
};

/* A two-rate three-colour marker, as in RFC 2698. Python knows this layout. */
struct meter {
    uint64_t is_configured, filled_us;
    struct bucket committed, peak;
};

static void fill(struct bucket *bucket, double elapsed_s) {
    bucket->tokens = fmin(bucket->burst, bucket->tokens + bucket->per_s * elapsed_s);
}

static bool draw(struct bucket *bucket, uint32_t amount) {
    if (bucket->tokens < amount) return false;
    bucket->tokens -= amount;
    return true;
}

EXPORT uint32_t meter_execute(struct meter *meter, uint64_t now_us, uint32_t amount) {
    if (!meter->is_configured) return GREEN;
    if (now_us > meter->filled_us) {
        double elapsed_s = (double)(now_us - meter->filled_us) / 1e6;
        fill(&meter->committed, elapsed_s);
        fill(&meter->peak, elapsed_s);
        meter->filled_us = now_us;
    }
    if (!draw(&meter->peak, amount)) return RED;
    return draw(&meter->committed, amount) ? GREEN : YELLOW;
}

/* Both bounds are included. Every run of the switch draws the same numbers. */
EXPORT uint64_t random_between(uint64_t low, uint64_t high) {
    static unsigned short state[3] = {1, 2, 3};
    uint64_t span = high - low, mask = span ? UINT64_MAX >> __builtin_clzll(span) : 0, drawn;
    do drawn = ((uint64_t)(uint32_t)jrand48(state) << 32 | (uint32_t)jrand48(state)) & mask;
    while (drawn > span);
    return low + drawn;
}
