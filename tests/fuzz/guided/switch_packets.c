/* The compiled P4 program hears its members' packets with any field or byte changed, as frames and
 * as batches of datagrams. Every slot outside the leases is poisoned, so no packet may reach one. */
#include "loop.c" /* for process_datagrams */

#include <sanitizer/asan_interface.h>

#include "protocol/wire.h"
#include "script.h"

enum { MAX_REGISTERS = 128, MAX_REGIONS = 4, MAX_SENDERS = 16, PORTS = 200 };

static struct pipeline *pipeline;
static struct { uint8_t *values; size_t size, stride; } registers[MAX_REGISTERS];
static struct { size_t base, slots; } regions[MAX_REGIONS];
static struct sender { uint32_t port; uint8_t *frame; } senders[MAX_SENDERS];
static size_t register_count, region_count, sender_count;

static void *copy_of(const void *bytes, size_t size) { return memcpy(malloc(size), bytes, size); }

static void *new_register(size_t size, size_t stride) {
    uint8_t *values = malloc(size * stride);
    ASAN_POISON_MEMORY_REGION(values, size * stride);
    registers[register_count++] = (typeof(*registers)){values, size, stride};
    return values;
}

static void set_entry(struct table *table, bool is_default, uint32_t action, int64_t priority,
                      size_t parameter_words, size_t key_words, const uint64_t *words) {
    const uint64_t *key = words + parameter_words;
    struct entry *entry =
        is_default ? table_default(table) : table_insert(table, key, key + key_words, priority);
    entry->action = action;
    memcpy(entry->words, words, 8 * parameter_words);
}

static void set_group(uint32_t id, const uint8_t *replicas, size_t size) {
    pipeline_set_group(pipeline, id, copy_of(replicas, size), size / sizeof(struct replica));
}

static void add_region(size_t base, size_t slots) {
    regions[region_count++] = (typeof(*regions)){base, slots};
}

static void add_sender(uint32_t port, const uint8_t *frame, size_t size) {
    senders[sender_count++] = (struct sender){port, copy_of(frame, size)};
}

#include "program.h"

static void clear_regions(void) {
    for (size_t i = 0; i < register_count; i++)
        for (size_t pipe = 0; pipe < registers[i].size; pipe += slots_per_pipe)
            for (size_t r = 0; r < region_count; r++) {
                size_t stride = registers[i].stride, size = regions[r].slots * stride;
                uint8_t *start = registers[i].values + (pipe + regions[r].base) * stride;
                ASAN_UNPOISON_MEMORY_REGION(start, size);
                memset(start, 0, size);
            }
}

/* A deparser gets exactly the room that was asked for it. */
static uint8_t *reserved;

static uint8_t *reserve_exactly(struct sink *sink, size_t max_bytes) {
    free(reserved);
    return reserved = malloc(max_bytes);
}

static void check_size(struct sink *sink, uint32_t port, uint8_t *frame, uint32_t size) {
    if (__asan_region_is_poisoned(frame, size)) abort();
}

static uint8_t *new_frame(struct script *script, const struct sender *sender, size_t *size) {
    struct header header;
    const struct envelope *usual = (const struct envelope *)sender->frame;
    read_header(sender->frame + ENVELOPE_BYTES, ntohs(usual->udp_bytes) - UDP_BYTES, &header);
    header.kind = 1 + choose(script, RELEASE), header.flags = choose(script, 32);
    header.slot = choose(script, 9), header.seq = choose(script, 20);
    if (!choose(script, 4)) header.cells = 0;
    for (uint32_t changes = choose(script, 3); changes; changes--)
        ((uint8_t *)&header)[choose(script, sizeof header)] ^= choose(script, 256);

    size_t payload_bytes = HEADER_BYTES + header.cells % 64 * CELL_BYTES;
    struct sockaddr_in from = {AF_INET, usual->source_port, {usual->source_address}};
    struct sockaddr_in to = {AF_INET, usual->destination_port, {usual->destination_address}};
    struct envelope envelope = envelope_for(&from, &to, 0, payload_bytes);
    uint8_t *frame = malloc(*size = ENVELOPE_BYTES + payload_bytes);
    memset(frame, choose(script, 256), *size);
    memcpy(frame, &envelope, ENVELOPE_BYTES);
    write_header(&header, frame + ENVELOPE_BYTES);
    if (choose(script, 4) < 3) return frame;

    for (uint32_t changes = choose(script, 4); changes; changes--)
        frame[choose(script, ENVELOPE_BYTES + HEADER_BYTES)] = choose(script, 256);
    if (choose(script, 2)) *size = *size * choose(script, 256) / 256;
    return realloc(frame, *size + !*size);
}

/* The ports have no sockets, so nothing is sent. */
static void send_as_datagrams(struct script *script, const struct sender *sender,
                              const uint8_t *frame, size_t size) {
    static struct port ports[PORTS];
    static struct outbox *outbox;
    for (int i = 0; i < PORTS; i++) ports[i] = (struct port){i, -1, true, i % 2};
    outbox = outbox ? outbox : outbox_new(ports, PORTS);

    int segment_bytes = (int)(size - ENVELOPE_BYTES);
    size_t total = segment_bytes * (1 + choose(script, 3));
    total -= choose(script, 2) * choose(script, 256) % (total + 1);
    uint8_t *buffer = malloc(HEADROOM_BYTES + total), *payload = buffer + HEADROOM_BYTES;
    for (size_t at = 0; at < total; at += segment_bytes)
        memcpy(payload + at, frame + ENVELOPE_BYTES,
               total - at < segment_bytes ? total - at : segment_bytes);

    const struct envelope *usual = (const struct envelope *)sender->frame;
    struct sockaddr_in from = {AF_INET, usual->source_port, {usual->source_address}};
    struct sockaddr_in to = {AF_INET, usual->destination_port, {usual->destination_address}};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    *(struct cmsghdr *)control = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_UDP, UDP_GRO};
    memcpy(CMSG_DATA((struct cmsghdr *)control), &segment_bytes, sizeof segment_bytes);
    struct mmsghdr message = {
        {&from, sizeof from, &(struct iovec){payload, total}, 1, control, sizeof control}, total};
    process_datagrams(pipeline, &message, &to, &ports[sender->port], 0, outbox);
    outbox_flush(outbox);
    free(buffer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!pipeline) pipeline = pipeline_new(), program_switch();
    clear_regions();
    struct script script = {data, size};
    for (uint64_t now_us = 0; script.left; now_us += 1000 * choose(&script, 256)) {
        const struct sender *sender = &senders[choose(&script, sender_count)];
        size_t frame_bytes;
        uint8_t *frame = new_frame(&script, sender, &frame_bytes);
        uint32_t way = choose(&script, 8);
        if (way == 7 && frame_bytes >= ENVELOPE_BYTES) {
            send_as_datagrams(&script, sender, frame, frame_bytes);
        } else {
            uint32_t port = way == 6 ? choose(&script, PORTS) : sender->port;
            pipeline_process(pipeline, frame, frame_bytes, port, now_us,
                             &(struct sink){reserve_exactly, check_size});
        }
        free(frame);
    }
    return 0;
}
