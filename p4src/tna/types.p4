// What the controls pass to one another.

const int MAX_HOSTS = 1024;

// Each pipe has 128 port numbers, and one of them leads back into that pipe.
const int PIPES          = 4;
const int PORTS_PER_PIPE = 128;
#if __TARGET_TOFINO__ == 2
const int RECIRCULATION_PORT = 6;
#else
const int RECIRCULATION_PORT = 68;
#endif
const int RECIRCULATION_GBPS = 100;

typedef PortId_t           port_t;
typedef MulticastGroupId_t multicast_t;
typedef bit<16>            index_t;
typedef bit<(MAX_RANKS)>   ranks_t;  // one bit for each rank

// Bridged metadata precedes the frame, from ingress to egress or to the next pass. It never leaves
// the chip.
header bridged_h {
    Pass    pass;
    Outcome outcome;
    @padding bit<6> padding;
    bit<1>  flooded;
    port_t  port;  // where the frame first entered the switch
}

struct headers_t {
    bridged_h  bridged;
    ethernet_h ethernet;
    ipv4_h     ipv4;
    udp_h      udp;
    netfold_h  netfold;
    cell_h     cell;
}

// Who sent a packet, according to the lease table.
enum bit<2> Sender { UNKNOWN = 0, MEMBER = 1, PARENT = 2 }

struct metadata_t {
    bool        for_switch;
    bool        damaged;
    bit<1>      has_lanes;
    bit<32>     length;
    Sender      sender;
    bit<16>     slots_left;  // from the packet's slot to the region's end: 0 if it lies outside
    index_t     slot;
    seq_t       seq_tag;
    ranks_t     own_bit;
    ranks_t     all_ranks;
    multicast_t result_group;
    port_t      home_port;  // leads into the pipe whose registers hold the lease's region
    LaneOp      lane_op;
    bool        recirculating;
}

struct egress_headers_t {
    ethernet_h ethernet;
    ipv4_h     ipv4;
    udp_h      udp;
    netfold_h  netfold;
}

struct egress_metadata_t {
    bridged_h bridged;
}
