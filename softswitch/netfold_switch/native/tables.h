/* Match tables. The compiled program looks entries up; Python checks and writes them. */
#ifndef DATAPLANE_TABLES_H
#define DATAPLANE_TABLES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

/* The compiled program and Python know this layout. */
struct entry {
    uint64_t packets, bytes;
    uint32_t action, hit;
    int64_t priority;
    struct entry *next;
    uint64_t words[]; /* the action's parameters, then the key, then its mask */
};

struct table;

/* An exact table is hashed. Any other is a list, in descending order of priority. */
EXPORT struct table *table_new(bool exact, size_t key_words, size_t parameter_words, size_t size);
EXPORT void table_free(struct table *table);

/* Returns the default entry on a miss. */
EXPORT struct entry *table_lookup(const struct table *table, const uint64_t *key);
/* Each word of the key whose bit is set in `ranges` has an upper bound in place of a mask. */
EXPORT struct entry *table_lookup_ranges(const struct table *table, const uint64_t *key,
                                         uint64_t ranges);
EXPORT struct entry *table_default(const struct table *table);

/* Returns an entry whose action is yet to be set, or NULL if there is no memory. */
EXPORT struct entry *table_insert(struct table *table, const uint64_t *key, const uint64_t *mask,
                                  int64_t priority);
EXPORT void table_remove(struct table *table, struct entry *entry);

#endif
