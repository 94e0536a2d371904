#define _GNU_SOURCE
#include "outbox.h"

#include <errno.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "envelope.h"

enum {
    MAX_SEGMENTS = 128,    /* the kernel's limit for one GSO send */
    OLD_MAX_SEGMENTS = 64, /* the same limit in older kernels */
    MAX_GSO_BYTES = 65000, /* a GSO send must fit one IP packet */
    SHORT_BYTES = 128,     /* segments up to this size are copied into one buffer */
    MAX_BATCHES = 160,
    ARENA_BYTES = 8 << 20,
};

/* Packets that leave by one port in one system call. On a datagram port they also share a size, a
 * destination and a class, so that the kernel can take them as the segments of one GSO send. */
struct batch {
    const struct port *port;
    struct destination to;
    size_t count;
    struct iovec packets[MAX_SEGMENTS];
};

struct outbox {
    struct sink sink;
    const struct port *ports[DROP_PORT + 1];
    size_t used_bytes, batch_count, last_batch;
    size_t max_segments; /* what this kernel has turned out to take in one send */
    unsigned short random_state[3]; /* for erand48 */
    struct batch batches[MAX_BATCHES];
    uint8_t arena[ARENA_BYTES];
};

/* Adds a control message to a header whose buffer has room for it. */
static void add_option(struct msghdr *header, int level, int type, const void *value, size_t size) {
    struct cmsghdr *option = (void *)((char *)header->msg_control + header->msg_controllen);
    *option = (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
    memcpy(CMSG_DATA(option), value, size);
    header->msg_controllen += CMSG_SPACE(size);
}

/* Sends the batch as the segments of one buffer. Returns false, with errno set, if that fails. */
static bool send_with_gso(struct batch *batch, struct msghdr header) {
    header.msg_iov = batch->packets;
    header.msg_iovlen = batch->count;
    /* The kernel checks and copies each iovec apart, which costs more than joining short ones. */
    uint8_t joined[MAX_SEGMENTS * SHORT_BYTES];
    size_t size = batch->packets[0].iov_len;
    struct iovec single = {joined, batch->count * size};
    if (size <= SHORT_BYTES) {
        for (size_t i = 0; i < batch->count; i++)
            memcpy(joined + i * size, batch->packets[i].iov_base, size);
        header.msg_iov = &single;
        header.msg_iovlen = 1;
    }
    add_option(&header, SOL_UDP, UDP_SEGMENT, &(uint16_t){(uint16_t)size}, sizeof(uint16_t));
    return sendmsg(batch->port->socket, &header, MSG_DONTWAIT) >= 0;
}

/* A packet that cannot be sent is dropped, as on any switch. */
static void send_batch(struct outbox *outbox, struct batch *batch) {
    struct msghdr header = {0};
    _Alignas(struct cmsghdr) char control[2 * CMSG_SPACE(sizeof(int))] = {0};
    if (batch->port->datagrams) {
        header = (struct msghdr){.msg_name = &batch->to.address,
                                 .msg_namelen = sizeof batch->to.address,
                                 .msg_control = control};
        add_option(&header, SOL_IP, IP_TOS, &(int){batch->to.traffic_class}, sizeof(int));
    }
    if (batch->port->offload && batch->count > 1) {
        if (send_with_gso(batch, header)) return;
        /* The packets go singly if they are too many, or if the device cannot segment (EIO). */
        if (errno == EINVAL && batch->count > OLD_MAX_SEGMENTS)
            outbox->max_segments = OLD_MAX_SEGMENTS;
        else if (errno != EIO) return;
    }
    struct mmsghdr messages[MAX_SEGMENTS];
    for (size_t i = 0; i < batch->count; i++) {
        messages[i].msg_hdr = header;
        messages[i].msg_hdr.msg_iov = &batch->packets[i];
        messages[i].msg_hdr.msg_iovlen = 1;
    }
    sendmmsg(batch->port->socket, messages, (unsigned)batch->count, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void outbox_flush(struct outbox *outbox) {
    for (size_t i = 0; i < outbox->batch_count; i++) send_batch(outbox, &outbox->batches[i]);
    outbox->batch_count = outbox->used_bytes = 0;
}

bool outbox_should_drop(struct outbox *outbox, const struct port *port) {
    return port->loss > 0 && erand48(outbox->random_state) < port->loss;
}

static uint8_t *reserve(struct sink *sink, size_t max_bytes) {
    struct outbox *outbox = (struct outbox *)sink;
    if (outbox->batch_count == MAX_BATCHES || outbox->used_bytes + max_bytes > ARENA_BYTES)
        outbox_flush(outbox);
    return max_bytes <= ARENA_BYTES ? outbox->arena + outbox->used_bytes : NULL;
}

static bool can_join(const struct batch *batch, const struct port *port,
                     const struct destination *to, size_t size) {
    if (batch->port != port) return false;
    return !port->datagrams ||
           (batch->to.address.sin_port == to->address.sin_port &&
            batch->to.address.sin_addr.s_addr == to->address.sin_addr.s_addr &&
            batch->to.traffic_class == to->traffic_class && batch->packets[0].iov_len == size && size &&
            (batch->count + 1) * size <= MAX_GSO_BYTES);
}

static void commit(struct sink *sink, uint32_t number, uint8_t *frame, uint32_t size) {
    struct outbox *outbox = (struct outbox *)sink;
    const struct port *port = number <= DROP_PORT ? outbox->ports[number] : NULL;
    struct destination to = {0};
    if (!port || (port->datagrams && !envelope_destination(frame, size, &to))) return;
    if (outbox_should_drop(outbox, port)) return;
    size_t skipped = port->datagrams ? ENVELOPE_BYTES : 0;
    struct iovec packet = {frame + skipped, size - skipped};
    outbox->used_bytes += size;

    /* Multicast visits its destinations in turn, so the batch after the last is the likeliest. */
    size_t index = outbox->last_batch, tried = 0;
    for (; tried < outbox->batch_count; tried++) {
        index = index + 1 < outbox->batch_count ? index + 1 : 0;
        const struct batch *batch = &outbox->batches[index];
        if (batch->count < outbox->max_segments && can_join(batch, port, &to, packet.iov_len))
            break;
    }
    if (tried == outbox->batch_count) {
        index = outbox->batch_count++;
        outbox->batches[index].port = port;
        outbox->batches[index].to = to;
        outbox->batches[index].count = 0;
    }
    outbox->last_batch = index;
    struct batch *batch = &outbox->batches[index];
    batch->packets[batch->count++] = packet;
}

struct outbox *outbox_new(const struct port *ports, size_t count) {
    struct outbox *outbox = calloc(1, sizeof *outbox);
    if (!outbox) return NULL;
    outbox->sink = (struct sink){reserve, commit};
    outbox->max_segments = MAX_SEGMENTS;
    for (size_t i = 0; i < count; i++) outbox->ports[ports[i].number] = &ports[i];
    return outbox;
}

struct sink *outbox_sink(struct outbox *outbox) { return &outbox->sink; }
size_t outbox_bytes(const struct outbox *outbox) { return outbox->used_bytes; }
