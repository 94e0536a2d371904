/* Measures how fast a stream's blocks are summed, over the time in which it has some to sum.
 *
 * The estimate is the best of the last few samples. A peer that pauses spoils only one of them, so
 * the estimate falls only if the switch stays slow. */
#ifndef NETFOLD_THROUGHPUT_H
#define NETFOLD_THROUGHPUT_H

#include <math.h>
#include <stdint.h>

enum { THROUGHPUT_SAMPLES = 6, ROUND_TRIPS_IN_SAMPLE = 4 };
#define MIN_SAMPLE_S 0.03
#define NOTABLE_FALL 0.75

/* Python reads this in place. */
struct throughput {
    double blocks_per_s; /* 0 until there are enough samples */
    uint64_t count;      /* of the samples so far */
    uint64_t alerts;     /* counts the first estimate, and each notable fall */

    double alert_below;
    double sample_s, sample_blocks; /* of the sample under way */
    double samples[THROUGHPUT_SAMPLES];
};

static inline void throughput_note(struct throughput *meter, uint64_t blocks, double elapsed_s,
                                   double round_trip_s) {
    meter->sample_blocks += (double)blocks;
    meter->sample_s += elapsed_s;
    if (meter->sample_s < fmax(MIN_SAMPLE_S, ROUND_TRIPS_IN_SAMPLE * round_trip_s)) return;
    meter->samples[meter->count++ % THROUGHPUT_SAMPLES] = meter->sample_blocks / meter->sample_s;
    meter->sample_s = meter->sample_blocks = 0;
    if (meter->count < THROUGHPUT_SAMPLES) return;

    double best = 0;
    for (int i = 0; i < THROUGHPUT_SAMPLES; i++) best = fmax(best, meter->samples[i]);
    if (!meter->alerts || best < meter->alert_below) meter->alerts++, meter->alert_below = 0;
    meter->alert_below = fmax(meter->alert_below, NOTABLE_FALL * best);
    meter->blocks_per_s = best;
}

#endif
