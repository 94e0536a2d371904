#include "tables.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_BUCKET_BITS = 20 };

struct table {
    size_t key_words, parameter_words;
    unsigned bucket_bits;
    struct entry *default_entry;
    struct entry *buckets[];
};

static struct entry *entry_new(const struct table *table) {
    return calloc(1, sizeof(struct entry) + 8 * (table->parameter_words + 2 * table->key_words));
}

static size_t bucket_of(const struct table *table, const uint64_t *key) {
    if (table->bucket_bits == 0) return 0;
    uint64_t hash = 0;
    for (size_t i = 0; i < table->key_words; i++)
        hash = (hash ^ hash >> 32 ^ key[i]) * 0x9E3779B97F4A7C15u;
    return hash >> (64 - table->bucket_bits);
}

struct table *table_new(bool exact, size_t key_words, size_t parameter_words, size_t size) {
    unsigned bits = 0;
    while (exact && bits < MAX_BUCKET_BITS && (size_t)1 << bits < size) bits++;
    struct table *table = calloc(1, sizeof *table + (sizeof(struct entry *) << bits));
    if (!table) return NULL;
    table->key_words = key_words;
    table->parameter_words = parameter_words;
    table->bucket_bits = bits;
    table->default_entry = entry_new(table);
    if (table->default_entry) return table;
    free(table);
    return NULL;
}

void table_free(struct table *table) {
    for (size_t i = 0; i < (size_t)1 << table->bucket_bits; i++) {
        for (struct entry *entry = table->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            free(entry);
        }
    }
    free(table->default_entry);
    free(table);
}

struct entry *table_default(const struct table *table) { return table->default_entry; }

struct entry *table_lookup(const struct table *table, const uint64_t *key) {
    for (struct entry *entry = table->buckets[bucket_of(table, key)]; entry; entry = entry->next) {
        const uint64_t *value = entry->words + table->parameter_words;
        const uint64_t *mask = value + table->key_words;
        uint64_t difference = 0;
        for (size_t i = 0; i < table->key_words; i++) difference |= (key[i] ^ value[i]) & mask[i];
        if (!difference) return entry;
    }
    return table->default_entry;
}

struct entry *table_lookup_ranges(const struct table *table, const uint64_t *key, uint64_t ranges) {
    for (struct entry *entry = table->buckets[0]; entry; entry = entry->next) {
        const uint64_t *value = entry->words + table->parameter_words;
        const uint64_t *mask = value + table->key_words;
        bool matches = true;
        for (size_t i = 0; i < table->key_words; i++) {
            if (i < 64 && ranges >> i & 1) matches &= value[i] <= key[i] && key[i] <= mask[i];
            else matches &= !((key[i] ^ value[i]) & mask[i]);
        }
        if (matches) return entry;
    }
    return table->default_entry;
}

struct entry *table_insert(struct table *table, const uint64_t *key, const uint64_t *mask,
                           int64_t priority) {
    struct entry *entry = entry_new(table);
    if (!entry) return NULL;
    entry->hit = 1;
    entry->priority = priority;
    memcpy(entry->words + table->parameter_words, key, 8 * table->key_words);
    memcpy(entry->words + table->parameter_words + table->key_words, mask, 8 * table->key_words);
    struct entry **link = &table->buckets[bucket_of(table, key)];
    while (*link && (*link)->priority >= priority) link = &(*link)->next;
    entry->next = *link;
    *link = entry;
    return entry;
}

void table_remove(struct table *table, struct entry *entry) {
    struct entry **link = &table->buckets[bucket_of(table, entry->words + table->parameter_words)];
    while (*link != entry) link = &(*link)->next;
    *link = entry->next;
    free(entry);
}
