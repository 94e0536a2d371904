// The sizes of this target, and what its controls pass to one another.

#ifdef NARROW
#include "../tna/sizes.p4"
const int SELECTIVE = 0;
const int SHARING   = 0;
#else
const int SLOTS          = 16384;
const int CELLS_PER_SLOT = 5;     // a longer block takes several slots in a row
const int MAX_CELLS      = 32;    // a jumbo frame
const int MAX_RANKS      = 64;
const int MAX_MEMBERS    = 8192;  // ranks, over all leases
const int SELECTIVE      = 1;     // it can send a sum to only the members that ask (askers.p4)
const int SHARING        = 1;     // it can share a region in time (sharing.p4)

// No carry crosses a lane, so one add of p4c's widest field sums all the lanes in it.
typedef bit<2048> lanes_t;

header cell_h {
    lanes_t lanes;
}
#endif
const int MAX_HOSTS = 1024;

typedef bit<9>           port_t;
typedef bit<16>          multicast_t;
typedef bit<32>          index_t;
typedef bit<(MAX_RANKS)> ranks_t;  // one bit for each rank
typedef bit<64>          askers_t;
typedef bit<64>          turn_t;

struct headers_t {
    ethernet_h        ethernet;
    ipv4_h            ipv4;
    udp_h             udp;
    netfold_h         netfold;
    cell_h[MAX_CELLS] cells;
}

struct metadata_t {
    bit<8>      cells_to_parse;
    Outcome     outcome;
    bool        is_request;   // a contribution, a probe or a release, and not an answer to one
    bool        admitted;
    index_t     region;       // its first slot
    turn_t      turn;
    bool        still_holds;  // after a release, other members have yet to send theirs
    index_t     slot;
    bool        claimed;      // the packet is the first in its slot
    askers_t    askers;
    ranks_t     own_bit;
    ranks_t     all_ranks;
    multicast_t result_group;
    bool        from_switch;  // the switch rewrote the packet, so it needs new checksums
}
