// In a tree, only the root makes results. Any other switch acts as one more member of its parent:
// it sends a complete slot up instead of down, and sends it again for each duplicate. It passes a
// release on when its last member has sent one.

control Parents(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std_meta) {
    direct_counter(CounterType.packets_and_bytes) traffic;

    action ascend(port_t port, mac_t mac, ipv4_t address, udp_port_t udp_port, rank_t rank,
                  secret_t secret) {
        hdr.ethernet.destination = mac;
        hdr.ipv4.destination = address;
        hdr.udp.destination = udp_port;
        hdr.netfold.kind = meta.outcome == Outcome.ECHOED ? KIND_PROBE
                         : (meta.outcome == Outcome.RELEASED ? KIND_RELEASE : KIND_CONTRIBUTION);
        hdr.netfold.rank = rank;
        hdr.netfold.secret = secret;
        std_meta.egress_spec = port;
        std_meta.mcast_grp = 0;
        meta.outcome = Outcome.SENT_UP;
    }

    table leases {
        key = { hdr.netfold.lease: exact @name("lease"); }
        actions = { ascend; @defaultonly NoAction; }
        const default_action = NoAction();
        counters = traffic;
        size = MAX_MEMBERS;
    }

    apply {
        leases.apply();
    }
}
