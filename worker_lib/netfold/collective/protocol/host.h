/* The ranks of one host, which sum their blocks in shared memory before any cross the network.
 *
 * The memory holds chunks, each with the exponents and the words of some blocks. The host's
 * leader posts a task on a chunk, and every rank of the host does that task with its own tensor:
 *
 *   SCAN     merges the rank's exponents into the chunk's.
 *   ENCODE   sums the ranks' encodings. The first rank to come overwrites the words.
 *   ADD      adds the rank's encoding to the words, which are a partial sum from another host.
 *   DECODE   overwrites the rank's blocks with the words, which are the total.
 *
 * So each rank reads and writes only its own tensor, and the work of the codec is spread over the
 * host's cores. A chunk has one task at a time, and the tasks of different chunks run in any order.
 *
 * Nothing here blocks. A rank that finds a chunk locked goes on, and is woken when it is free. A
 * rank that is alone on its host uses the same code on private memory. */
#ifndef NETFOLD_HOST_H
#define NETFOLD_HOST_H

#include "codec/feed.h"

enum {
    MAX_HOST_RANKS = 64, /* a set of them is one word */
    CHUNK_BYTES = 512 << 10,
    MAX_CHUNK_BLOCKS = CHUNK_BYTES / 256,
    RING_CHUNKS = 8,
    FEED_CHUNKS = 16,
    /* These are indexes of chunks. */
    SEGMENT_CHUNK = 0, /* is only scanned, so its exponents may fill the room of the words */
    FIRST_RING_CHUNK = 1,
    FIRST_FEED_CHUNK = FIRST_RING_CHUNK + RING_CHUNKS,
    CHUNKS = FIRST_FEED_CHUNK + FEED_CHUNKS,
};

enum task { SCAN, ENCODE, ADD, DECODE };

/* Python reads this in place. */
struct host_status {
    uint64_t tasks;   /* that this rank has done, which shows that a collective moves */
    uint32_t waiting; /* whether this rank has a task that it has not done */
    uint32_t misled;  /* whether a task lay outside this rank's tensor, or its chunk */
    uint64_t to_wake; /* the ranks that have news. The transport wakes them, and clears this */
};

struct host;

/* The shared memory must have this size, and start as zeros. `seat` is this rank's place on the
 * host, and the leader's is 0. */
EXPORT size_t host_memory_bytes(void);
EXPORT struct host *host_new(void *memory, uint32_t seat, uint32_t seats);
EXPORT void host_free(struct host *host);
EXPORT struct host_status *host_status(struct host *host);

/* Names the tensor of this rank's tasks, and its partner if it has one. They must be NULL once the
 * caller has its tensor back. */
EXPORT void host_attach(struct host *host, const struct tensor *tensor, const struct tensor *partner);
const struct tensor *host_tensor(const struct host *host);

/* Does each task that is waiting for this rank, and returns whether there was one. */
EXPORT bool host_work(struct host *host);

/* Each rank has a counter by which it tells the others that it has written a note: a follower that
 * it has begun a collective, and the leader that it has ended one. host.py lays the notes out. */
EXPORT void host_publish(struct host *host, uint64_t count);
EXPORT uint64_t host_published(const struct host *host);

/* A rank is sent one wake-up until it calls `host_awake`. This says whether it is the first. */
bool host_should_wake(struct host *host, uint32_t seat);
void host_awake(struct host *host);

/* The rest is for the leader. It may touch a chunk's contents only while the chunk is idle, and
 * read them during DECODE too. */
void host_post(struct host *host, size_t chunk, enum task task, const struct walk *walk,
               uint64_t first, size_t count);
bool host_is_idle(const struct host *host, size_t chunk);
uint16_t *host_exponents(const struct host *host, size_t chunk);
uint32_t *host_words(const struct host *host, size_t chunk);

#endif
