/* The packet loop: reads each port in batches, and feeds the pipeline. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/if_packet.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

#include "envelope.h"
#include "outbox.h"

enum {
    BATCH_MESSAGES = 32,
    BUFFER_BYTES = 65536,
    HEADROOM_BYTES = 64,     /* before each buffer, for an envelope */
    FLUSH_BYTES = 128 << 10, /* few enough that the frames are still in the cache */
};

struct inbox {
    bool has_warned_of_offload;
    struct mmsghdr messages[BATCH_MESSAGES];
    struct iovec vectors[BATCH_MESSAGES];
    struct sockaddr_in senders[BATCH_MESSAGES];
    _Alignas(struct cmsghdr) char controls[BATCH_MESSAGES][2 * CMSG_SPACE(sizeof(int))];
    uint8_t buffers[BATCH_MESSAGES][HEADROOM_BYTES + BUFFER_BYTES];
};

static int receive(struct inbox *inbox, const struct port *port, unsigned max_messages) {
    for (size_t i = 0; i < max_messages; i++) {
        inbox->vectors[i] = (struct iovec){inbox->buffers[i] + HEADROOM_BYTES, BUFFER_BYTES};
        inbox->messages[i].msg_hdr = (struct msghdr){.msg_name = &inbox->senders[i],
                                                     .msg_namelen = sizeof inbox->senders[i],
                                                     .msg_iov = &inbox->vectors[i],
                                                     .msg_iovlen = 1,
                                                     .msg_control = inbox->controls[i],
                                                     .msg_controllen = sizeof inbox->controls[i]};
    }
    return recvmmsg(port->socket, inbox->messages, max_messages, MSG_DONTWAIT, NULL);
}

static uint64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static void process_frame(struct pipeline *pipeline, const uint8_t *frame, size_t size,
                          const struct port *port, uint64_t arrival_us, struct outbox *outbox) {
    if (!outbox_should_drop(outbox, port))
        pipeline_process(pipeline, frame, size, (uint32_t)port->number, arrival_us,
                         outbox_sink(outbox));
}

/* With GRO, one message may hold several datagrams as segments. Each segment's envelope is written
 * over the end of the segment before, which the pipeline has finished with. */
static void process_datagrams(struct pipeline *pipeline, struct mmsghdr *message,
                              const struct sockaddr_in *local, const struct port *port,
                              uint64_t arrival_us, struct outbox *outbox) {
    struct msghdr *header = &message->msg_hdr;
    int segment_bytes = 0;
    uint8_t traffic_class = 0;
    for (struct cmsghdr *option = CMSG_FIRSTHDR(header); option; option = CMSG_NXTHDR(header, option)) {
        if (option->cmsg_level == SOL_UDP && option->cmsg_type == UDP_GRO)
            memcpy(&segment_bytes, CMSG_DATA(option), sizeof segment_bytes);
        else if (option->cmsg_level == SOL_IP && option->cmsg_type == IP_TOS)
            traffic_class = *CMSG_DATA(option);
    }
    uint8_t *payload = header->msg_iov->iov_base;
    size_t left = message->msg_len, size = segment_bytes > 0 ? (size_t)segment_bytes : left;
    struct envelope envelope = envelope_for(header->msg_name, local, traffic_class, size);
    do {
        if (left < size) envelope = envelope_for(header->msg_name, local, traffic_class, size = left);
        memcpy(payload - ENVELOPE_BYTES, &envelope, ENVELOPE_BYTES);
        process_frame(pipeline, payload - ENVELOPE_BYTES, ENVELOPE_BYTES + size, port, arrival_us,
                      outbox);
        payload += size;
        left -= size;
    } while (left);
}

/* A veth hands frames over with their checksums unfinished, and a packet socket sends them on so. */
static void warn_of_offload(struct inbox *inbox, struct msghdr *header, const struct port *port) {
    struct cmsghdr *option = CMSG_FIRSTHDR(header);
    if (inbox->has_warned_of_offload || !option || option->cmsg_level != SOL_PACKET) return;
    struct tpacket_auxdata facts;
    memcpy(&facts, CMSG_DATA(option), sizeof facts);
    if (!(facts.tp_status & TP_STATUS_CSUMNOTREADY)) return;
    inbox->has_warned_of_offload = true;
    fprintf(stderr,
            "netfold: the sender on port %d uses checksum offload, so hosts will drop the TCP and"
            " UDP that this switch forwards; run `ethtool -K INTERFACE tx off` on each host\n",
            port->number);
}

static void read_port(struct pipeline *pipeline, const struct port *port,
                      const struct sockaddr_in *local, struct inbox *inbox, struct outbox *outbox) {
    int count = receive(inbox, port, port->offload ? BATCH_MESSAGES / 4 : BATCH_MESSAGES);
    uint64_t arrival_us = now_us(); /* Frames that are read together share a timestamp. */
    for (int i = 0; i < count; i++) {
        struct mmsghdr *message = &inbox->messages[i];
        const uint8_t *frame = inbox->vectors[i].iov_base;
        if (!port->datagrams) warn_of_offload(inbox, &message->msg_hdr, port);
        pipeline_lock(pipeline);
        if (port->datagrams) process_datagrams(pipeline, message, local, port, arrival_us, outbox);
        else process_frame(pipeline, frame, message->msg_len, port, arrival_us, outbox);
        pipeline_unlock(pipeline);
        if (outbox_bytes(outbox) >= FLUSH_BYTES) outbox_flush(outbox);
    }
}

/* Runs until `stop` is readable. Returns 0, or an errno. */
EXPORT int run_ports(struct pipeline *pipeline, const struct port *ports, size_t count, int stop) {
    struct pollfd polled[DROP_PORT + 1];
    struct sockaddr_in addresses[DROP_PORT];
    if (count > DROP_PORT) return EINVAL;
    for (size_t i = 0; i < count; i++) {
        polled[i] = (struct pollfd){ports[i].socket, POLLIN, 0};
        if (ports[i].datagrams)
            getsockname(ports[i].socket, &addresses[i], &(socklen_t){sizeof addresses[i]});
    }
    polled[count] = (struct pollfd){stop, POLLIN, 0};

    struct inbox *inbox = calloc(1, sizeof *inbox);
    struct outbox *outbox = outbox_new(ports, count);
    int error = inbox && outbox ? 0 : ENOMEM;
    while (!error && !polled[count].revents) {
        if (poll(polled, count + 1, -1) < 0) {
            error = errno == EINTR ? 0 : errno;
            continue;
        }
        for (size_t i = 0; i < count; i++) {
            if (polled[i].revents & (POLLHUP | POLLNVAL)) polled[i].fd = -1;
            else if (polled[i].revents)
                read_port(pipeline, &ports[i], &addresses[i], inbox, outbox);
        }
        outbox_flush(outbox);
    }
    free(inbox);
    free(outbox);
    return error;
}
