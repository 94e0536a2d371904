#include "protocol/host.h"

#include <stdlib.h>
#include <string.h>

enum { LOCKED = 1, WANTED = 2 };

struct chunk {
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t pending; /* the seats that have yet to do the task */
    _Atomic uint32_t lock;                 /* is held while a rank writes the words */
    uint32_t task;
    struct walk walk;
    uint64_t first;
    uint64_t count;
};

struct seat {
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t published;
    _Atomic bool woken;
};

struct memory {
    struct seat seats[MAX_HOST_RANKS];
    struct chunk chunks[CHUNKS];
    _Alignas(4096) uint16_t contents[CHUNKS][MAX_CHUNK_BLOCKS + CHUNK_BYTES / 2];
};

struct host {
    struct host_status status;
    struct memory *memory;
    uint32_t seat, seats;
    uint64_t everyone;
    const struct tensor *tensor, *partner;
};

size_t host_memory_bytes(void) { return sizeof(struct memory); }

struct host *host_new(void *memory, uint32_t seat, uint32_t seats) {
    struct host *host = malloc(sizeof *host);
    if (host)
        *host = (struct host){
            .memory = memory, .seat = seat, .seats = seats, .everyone = UINT64_MAX >> (64 - seats)};
    return host;
}

void host_free(struct host *host) { free(host); }
struct host_status *host_status(struct host *host) { return &host->status; }
const struct tensor *host_tensor(const struct host *host) { return host->tensor; }

void host_attach(struct host *host, const struct tensor *tensor, const struct tensor *partner) {
    host->tensor = tensor;
    host->partner = partner;
}

static uint64_t own_bit(const struct host *host) { return (uint64_t)1 << host->seat; }

static void wake(struct host *host, uint64_t seats) {
    host->status.to_wake |= seats & ~own_bit(host);
}

bool host_should_wake(struct host *host, uint32_t seat) {
    return !atomic_exchange(&host->memory->seats[seat].woken, true);
}

void host_awake(struct host *host) { host->memory->seats[host->seat].woken = false; }

/* The leader hears from every follower, and a follower from the leader. */
uint64_t host_published(const struct host *host) {
    const struct seat *seats = host->memory->seats;
    if (host->seat) return seats[0].published;
    uint64_t least = UINT64_MAX;
    for (uint32_t seat = 1; seat < host->seats; seat++) {
        uint64_t count = seats[seat].published;
        least = count < least ? count : least;
    }
    return least;
}

void host_publish(struct host *host, uint64_t count) {
    host->memory->seats[host->seat].published = count;
    wake(host, host->seat ? 1 : host->everyone);
}

uint16_t *host_exponents(const struct host *host, size_t chunk) {
    return host->memory->contents[chunk];
}

uint32_t *host_words(const struct host *host, size_t chunk) {
    return (uint32_t *)(host_exponents(host, chunk) + MAX_CHUNK_BLOCKS);
}

bool host_is_idle(const struct host *host, size_t chunk) {
    return !host->memory->chunks[chunk].pending;
}

void host_post(struct host *host, size_t index, enum task task, const struct walk *walk,
               uint64_t first, size_t count) {
    struct chunk *chunk = &host->memory->chunks[index];
    if (task == SCAN) memset(host_exponents(host, index), EXPONENT_ZERO, 2 * count);
    chunk->task = task;
    chunk->walk = *walk;
    chunk->first = first;
    chunk->count = count;
    chunk->pending = host->everyone;
    host->status.waiting = true;
    wake(host, host->everyone);
}

/* The second try asks the holder for a wake-up, unless the holder has just let go. */
static bool try_lock(struct chunk *chunk) {
    return !(atomic_fetch_or(&chunk->lock, LOCKED) & LOCKED) ||
           !(atomic_fetch_or(&chunk->lock, LOCKED | WANTED) & LOCKED);
}

static void unlock(struct host *host, struct chunk *chunk) {
    if (atomic_exchange(&chunk->lock, 0) & WANTED) wake(host, chunk->pending);
}

/* A view's size follows from the walk, which lies in the shared memory too, so it is no limit. */
static bool fits_chunk(const struct host *host, size_t index) {
    const struct chunk *chunk = &host->memory->chunks[index];
    if (chunk->task == SCAN) return chunk->count <= sizeof host->memory->contents[index] / 2;
    if (chunk->count > MAX_CHUNK_BLOCKS) return false;
    size_t words = 0;
    for (size_t i = 0; i < chunk->count; i++)
        words += block_words(host->tensor, host_exponents(host, index)[i]);
    return 4 * words <= CHUNK_BYTES;
}

/* Returns false if another rank is writing the chunk, or the blocks have yet to arrive. */
static bool do_task(struct host *host, size_t index) {
    struct chunk *chunk = &host->memory->chunks[index];
    struct view view = {host->tensor, host->partner, chunk->walk};
    host->status.misled |= !view_holds(&view, chunk->first, chunk->count) || !fits_chunk(host, index);
    if (host->status.misled || view_arrived(&view) < chunk->first + chunk->count) return false;
    uint16_t *exponents = host_exponents(host, index);
    uint32_t *words = host_words(host, index);
    bool writes = chunk->task == ENCODE || chunk->task == ADD;
    if (writes && !try_lock(chunk)) return false;

    if (chunk->task == SCAN)
        view_scan(&view, chunk->first, chunk->count, exponents);
    else if (chunk->task == DECODE)
        view_decode(&view, chunk->first, chunk->count, exponents, words);
    else if (chunk->task == ENCODE && chunk->pending == host->everyone)
        view_encode(&view, chunk->first, chunk->count, exponents, words);
    else
        view_add(&view, chunk->first, chunk->count, exponents, words);

    if (atomic_fetch_and(&chunk->pending, ~own_bit(host)) == own_bit(host)) wake(host, 1);
    if (writes) unlock(host, chunk);
    return true;
}

bool host_work(struct host *host) {
    struct host_status *status = &host->status;
    uint64_t tasks_before = status->tasks;
    status->waiting = false;
    for (size_t index = 0; host->tensor && index < CHUNKS; index++) {
        if (!(host->memory->chunks[index].pending & own_bit(host))) continue;
        if (do_task(host, index)) status->tasks++;
        else status->waiting = true;
    }
    return status->tasks != tasks_before;
}
