// The wire format, which docs/protocol.md explains. The workers declare it in wire.h.
#ifndef NETFOLD_WIRE_P4
#define NETFOLD_WIRE_P4

typedef bit<48> mac_t;
typedef bit<32> ipv4_t;
typedef bit<16> udp_port_t;

typedef bit<64> lease_t;
typedef bit<64> secret_t;
typedef bit<32> seq_t;
typedef bit<16> rank_t;
typedef bit<16> exponent_t;

const bit<16> ETHER_TYPE_IPV4 = 0x0800;
const bit<8>  IP_PROTOCOL_UDP = 17;

const bit<8> WIRE_VERSION = 0xF1;

const bit<8> KIND_CONTRIBUTION = 1;  // rank to switch: add this
const bit<8> KIND_PROBE        = 2;  // rank to switch: is this lease good?
const bit<8> KIND_RESULT       = 3;  // the sum of every rank's contribution
const bit<8> KIND_WAITING      = 4;  // already counted; `check` holds the ranks seen so far
const bit<8> KIND_REFUSAL      = 5;  // no such lease, or a slot outside its region
const bit<8> KIND_ECHO         = 6;  // the answer to a probe
const bit<8> KIND_BUSY         = 7;  // another lease holds the region that this one borrows
const bit<8> KIND_RELEASE      = 8;  // rank to switch: this rank needs the region no longer

const bit<8> FLAG_SELECTIVE = 4;  // the sum goes only to the members that ask
const bit<8> FLAG_ASKS      = 8;
const bit<8> FLAG_SHARED    = 16;  // set by the switch: release the region after use

const bit<16> IPV4_BYTES    = 20;
const bit<16> UDP_BYTES     = 8;
const bit<16> NETFOLD_BYTES = 40;
const bit<16> CELL_BYTES    = 256;

header ethernet_h {
    mac_t   destination;
    mac_t   source;
    bit<16> ether_type;
}

header ipv4_h {
    bit<4>  version;
    bit<4>  header_words;
    bit<8>  traffic_class;
    bit<16> length;
    bit<16> identification;
    bit<2>  flags;
    bit<14> fragment;  // "more fragments" and the offset: zero in a whole packet
    bit<8>  ttl;
    bit<8>  protocol;
    bit<16> checksum;
    ipv4_t  source;
    ipv4_t  destination;
}

header udp_h {
    udp_port_t source;
    udp_port_t destination;
    bit<16>    length;
    bit<16>    checksum;
}

header netfold_h {
    bit<8>     version;
    bit<8>     kind;
    bit<8>     cells;     // of payload that follow
    bit<8>     flags;     // reduced by OR
    exponent_t exponent;  // reduced by maximum
    rank_t     rank;
    bit<16>    slot;      // counted from the start of the lease's region
    bit<16>    checksum;  // of this header
    seq_t      seq;
    lease_t    lease;
    secret_t   secret;
    bit<64>    check;     // reduced by addition
}

// The check word protects the lanes from end to end. It cannot protect fields that are reduced by
// maximum or OR, nor those that choose the slot, so the header has its own checksum.
#define NETFOLD_FIELDS { hdr.netfold.version, hdr.netfold.kind, hdr.netfold.cells, \
    hdr.netfold.flags, hdr.netfold.exponent, hdr.netfold.rank, hdr.netfold.slot, \
    hdr.netfold.seq, hdr.netfold.lease, hdr.netfold.secret, hdr.netfold.check }

#define IPV4_FIELDS { hdr.ipv4.version, hdr.ipv4.header_words, hdr.ipv4.traffic_class, \
    hdr.ipv4.length, hdr.ipv4.identification, hdr.ipv4.flags, hdr.ipv4.fragment, hdr.ipv4.ttl, \
    hdr.ipv4.protocol, hdr.ipv4.source, hdr.ipv4.destination }

#endif
