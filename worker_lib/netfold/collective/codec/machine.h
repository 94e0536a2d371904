/* What the C code asks of the compiler. */
#ifndef NETFOLD_MACHINE_H
#define NETFOLD_MACHINE_H

#include <stdint.h>

enum { CACHE_LINE_BYTES = 64 };

#define EXPORT __attribute__((visibility("default")))

/* The loops are plain C that the compiler vectorizes, once for each instruction set. The loader
 * picks one. They use exact operations only, so every choice gives the same bits. Clang 14 cannot
 * link such clones, so Clang builds the baseline alone. */
#if !defined(__x86_64__) || !defined(__GLIBC__) || defined(__clang__) || \
    defined(NETFOLD_BASELINE_ONLY)
#define VECTORIZED
#elif __GNUC__ >= 12
#define VECTORIZED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#endif

/* The finalizer of SplitMix64. */
static inline uint64_t mix64(uint64_t x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9u;
    x = (x ^ x >> 27) * 0x94D049BB133111EBu;
    return x ^ x >> 31;
}

#endif
