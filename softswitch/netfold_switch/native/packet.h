/* What a compiled program and the traffic manager tell each other. Python mirrors both structs. */
#ifndef DATAPLANE_PACKET_H
#define DATAPLANE_PACKET_H

#include <stddef.h>
#include <stdint.h>

enum { DROP_PORT = 511, MAX_FRAME_BYTES = 16384 };

/* The start of a packet's state. The program's headers and metadata follow it. */
struct packet {
    /* The traffic manager sets these. */
    const uint8_t *frame;        /* what the parser reads */
    const struct packet *origin; /* the packet that this one is a clone or a later pass of */
    uint64_t now_us;
    uint32_t frame_bytes, port, instance, instance_type;

    /* The program clears these when it begins to parse, and then sets them. */
    const uint8_t *payload; /* what the parser left unread */
    uint32_t payload_bytes;
    uint32_t length_bytes; /* the frame's size, with the headers added and removed since */
    uint32_t truncation;   /* the complement of the length given to `truncate` */
    uint32_t egress_port, group, bypass_egress;
    uint32_t clone_session; /* the session's id plus one */
    uint32_t clone_list, resubmit_list, recirculate_list; /* the ids of the fields to preserve */
};

enum architecture { V1MODEL, TNA };

struct program {
    /* Each of these returns 0 if it drops the packet. A parser is part of its control. */
    uint32_t (*ingress)(struct packet *), (*egress)(struct packet *);
    /* Each of these writes a frame and returns its size. Only TNA has the first. */
    uint32_t (*deparse_ingress)(struct packet *, uint8_t *), (*deparse)(struct packet *, uint8_t *);
    /* Only v1model has these. The first resets the metadata, but for what is preserved from the
     * origin. The second copies every field that egress may change. */
    void (*inherit)(struct packet *);
    void (*copy_egress_fields)(struct packet *to, const struct packet *from);

    size_t state_bytes;
    size_t growth_bytes; /* the most that a deparser can add to a frame */
    uint32_t architecture;
    uint32_t ports_per_pipe, recirculation_port; /* on TNA, that port of each pipe loops back */
};

#endif
