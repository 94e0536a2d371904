/* A stream hears any bytes, and its own packets turned into replies with any field changed. For a
 * member that is alone, such a reply passes its check, so whole runs are reached. */
#include "protocol/stream.h"
#include "script.h"

enum { PACKET_BYTES = HEADER_BYTES + CELL_BYTES, CAPACITY = 16, KEPT = 32 };

static uint8_t sent[KEPT][PACKET_BYTES];
static size_t sent_count;

static void emit(struct stream *stream, double now_s) {
    uint8_t headers[CAPACITY * HEADER_BYTES], blocks[CAPACITY * PACKET_BYTES];
    struct batch batch = {{headers, CAPACITY, 0}, {blocks, CAPACITY, 0}};
    stream_emit(stream, now_s, &batch);
    for (size_t i = 0; i < batch.header_only.count; i++)
        memcpy(sent[sent_count++ % KEPT], headers + i * HEADER_BYTES, HEADER_BYTES);
    for (size_t i = 0; i < batch.full.count; i++)
        memcpy(sent[sent_count++ % KEPT], blocks + i * PACKET_BYTES, PACKET_BYTES);
}

static uint8_t *new_reply(struct script *script, size_t *size) {
    const uint8_t *request = sent[choose(script, KEPT)];
    struct header header;
    read_header(request, PACKET_BYTES, &header);
    header.kind = RESULT + choose(script, 6);
    for (uint32_t changes = choose(script, 3); changes; changes--)
        ((uint8_t *)&header)[choose(script, sizeof header)] ^= choose(script, 256);
    *size = HEADER_BYTES + (size_t)header.cells * CELL_BYTES;
    uint8_t *reply = calloc(1, *size);
    memcpy(reply, request, *size < PACKET_BYTES ? *size : PACKET_BYTES);
    write_header(&header, reply);
    return reply;
}

static uint8_t *new_noise(struct script *script, size_t *size) {
    uint8_t *noise = malloc(*size = choose(script, 256));
    take_bytes(script, noise, *size);
    return noise;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct script script = {data, size};
    struct stream_config config = {.lease = 1, .secret = 2, .key = 3, .words = 64, .span = 1};
    config.members = 1 + choose(&script, 2), config.window = 1 + choose(&script, 4);
    config.lead = config.window << choose(&script, 2), config.slots = 2 * config.window;
    config.short_asks = choose(&script, 2);
    struct tensor whole = new_tensor(&script, config.members, 0);
    struct tensor sharded = new_tensor(&script, config.members, config.members);
    struct view view = {&sharded, NULL, {.depth = tensor_blocks(&sharded), .kind = INTERLEAVED}};
    struct feed whole_feed = {&tensor_feed, &whole}, sharded_feed = {&shard_feed, &view, false, &view};
    struct stream *stream = stream_new(&config);
    struct stream_status *status = stream_status(stream);
    memset(sent, 0, sizeof sent), sent_count = 0;
    stream_restart(stream, choose(&script, 2), 0);

    for (double now_s = 0; script.left;) {
        uint8_t *packet = NULL, copy[PACKET_BYTES];
        size_t packet_size;
        uint32_t step = choose(&script, 8);
        if (step < 4) {
            packet = (step ? new_reply : new_noise)(&script, &packet_size);
            stream_receive(stream, packet, packet_size, now_s);
        } else if (step == 4) { /* a halt, with a replay */
            uint32_t furthest = status->frontier + choose(&script, config.window + 1);
            stream_copy_result(stream, choose(&script, 256), copy);
            packet = new_reply(&script, &packet_size);
            stream_apply_replay(stream, packet, packet_size, furthest, now_s);
            stream_restart(stream, choose(&script, 2), furthest + config.window);
        } else if (step == 5) {
            now_s += 0.01 * choose(&script, 256);
        } else if (step == 6 && status->state == IDLE) {
            stream_begin(stream, &whole_feed, 0, tensor_blocks(&whole), 0, now_s);
            if (choose(&script, 2)) stream_chain(stream, &whole_feed, tensor_blocks(&whole), 1);
        } else if (status->state == IDLE) {
            stream_begin(stream, &sharded_feed, 0, view.walk.depth * config.members, 0, now_s);
        }
        free(packet);
        emit(stream, now_s);
    }
    stream_free(stream);
    free_tensor(&whole), free_tensor(&sharded);
    return 0;
}
