/* The envelope: the Ethernet, IPv4 and UDP headers that a datagram port adds and removes. */
#ifndef DATAPLANE_ENVELOPE_H
#define DATAPLANE_ENVELOPE_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

struct __attribute__((packed)) envelope {
    uint8_t destination_mac[6], source_mac[6];
    uint16_t ether_type;
    uint8_t version_and_words, traffic_class;
    uint16_t ip_bytes, identification, fragment;
    uint8_t ttl, protocol;
    uint16_t ip_checksum;
    uint32_t source_address, destination_address;
    uint16_t source_port, destination_port, udp_bytes, udp_checksum;
};

enum { ENVELOPE_BYTES = sizeof(struct envelope), IP_BYTES = 20, UDP_BYTES = 8, IPV4 = 0x0800 };

/* A socket has no MAC address, so each end gets 02:00 followed by its IP address. */
static inline struct envelope envelope_for(const struct sockaddr_in *from,
                                           const struct sockaddr_in *to, uint8_t traffic_class,
                                           size_t payload_bytes) {
    struct envelope envelope = {
        .destination_mac = {2},
        .source_mac = {2},
        .ether_type = htons(IPV4),
        .version_and_words = 0x45,
        .traffic_class = traffic_class,
        .ip_bytes = htons((uint16_t)(IP_BYTES + UDP_BYTES + payload_bytes)),
        .ttl = 64,
        .protocol = IPPROTO_UDP,
        .source_address = from->sin_addr.s_addr,
        .destination_address = to->sin_addr.s_addr,
        .source_port = from->sin_port,
        .destination_port = to->sin_port,
        .udp_bytes = htons((uint16_t)(UDP_BYTES + payload_bytes)),
    };
    memcpy(envelope.destination_mac + 2, &to->sin_addr, 4);
    memcpy(envelope.source_mac + 2, &from->sin_addr, 4);
    uint16_t halves[IP_BYTES / 2];
    uint32_t sum = 0;
    memcpy(halves, (uint8_t *)&envelope + offsetof(struct envelope, version_and_words), IP_BYTES);
    for (size_t i = 0; i < IP_BYTES / 2; i++) sum += halves[i];
    sum = (sum & 0xFFFF) + (sum >> 16);
    envelope.ip_checksum = (uint16_t) ~(sum + (sum >> 16));
    return envelope;
}

/* What a socket must be told to send a datagram. */
struct destination {
    struct sockaddr_in address;
    uint8_t traffic_class;
};

/* Reads a frame's destination. Returns false if the frame is not a UDP datagram. */
static inline bool envelope_destination(const uint8_t *frame, size_t size, struct destination *to) {
    const struct envelope *envelope = (const struct envelope *)frame;
    if (size < ENVELOPE_BYTES || envelope->ether_type != htons(IPV4) ||
        envelope->version_and_words != 0x45 || envelope->protocol != IPPROTO_UDP)
        return false;
    to->address = (struct sockaddr_in){.sin_family = AF_INET,
                                       .sin_port = envelope->destination_port,
                                       .sin_addr.s_addr = envelope->destination_address};
    to->traffic_class = envelope->traffic_class;
    return true;
}

#endif
