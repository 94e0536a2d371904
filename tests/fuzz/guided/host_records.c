/* A follower does the tasks in its host's memory, after any bytes of their records have changed. The
 * exponents leave room for any value, since a rank trusts its own job with the numbers. */
#include "protocol/host.h"
#include "script.h"

/* host.c has a cache line for each seat, and then one for each chunk. */
enum { FIRST_RECORD = MAX_HOST_RANKS * CACHE_LINE_BYTES, RECORDS_END = 2 * FIRST_RECORD };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static uint8_t *memory;
    if (!memory) memory = calloc(1, host_memory_bytes() + 4096);
    uint8_t *shared = memory + 4096 - (uintptr_t)memory % 4096;
    memset(shared, 0, RECORDS_END);

    struct script script = {data, size};
    struct host *leader = host_new(shared, 0, 2), *follower = host_new(shared, 1, 2);
    uint32_t shard_count = choose(&script, 3);
    struct tensor tensor = new_tensor(&script, 2, shard_count);
    bool has_partner = shard_count && choose(&script, 2);
    host_attach(follower, &tensor, has_partner ? &tensor : NULL);

    while (script.left && !host_status(follower)->misled) {
        size_t chunk = CHUNKS - 1; /* so that what overruns it leaves the memory */
        struct walk walk = {.depth = tensor_blocks(&tensor), .kind = choose(&script, PAIRED + 1)};
        host_post(leader, chunk, SCAN, &walk, choose(&script, 8), choose(&script, 64));
        uint8_t *record = shared + FIRST_RECORD + chunk * CACHE_LINE_BYTES;
        for (uint32_t changes = choose(&script, 4); changes; changes--)
            record[choose(&script, CACHE_LINE_BYTES)] = choose(&script, 256);
        uint16_t *exponents = host_exponents(leader, chunk);
        for (size_t i = 0; i < MAX_CHUNK_BLOCKS; i++) exponents[i] = EXPONENT_MAX | NONFINITE;
        host_work(follower);
        host_published(follower);
    }
    free_tensor(&tensor);
    host_free(leader), host_free(follower);
    return 0;
}
