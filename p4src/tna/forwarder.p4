// Bridges the packets that are not addressed to this switch.

control Forwarder(inout headers_t hdr, inout ingress_intrinsic_metadata_for_tm_t ig_tm_md) {
    DirectCounter<bit<64>>(CounterType_t.PACKETS_AND_BYTES) host_traffic;

    action forward(port_t port) {
        host_traffic.count();
        ig_tm_md.ucast_egress_port = port;
        hdr.bridged.outcome = Outcome.FORWARDED;
    }

    action flood(multicast_t ports) {
        host_traffic.count();
        ig_tm_md.mcast_grp_a = ports;
        hdr.bridged.flooded = 1;
        hdr.bridged.outcome = Outcome.FORWARDED;
    }

    action drop_unroutable() {
        host_traffic.count();
        hdr.bridged.outcome = Outcome.NO_ROUTE;
    }

    table hosts {
        key = { hdr.ethernet.destination: exact @name("mac"); }
        actions = { forward; flood; @defaultonly drop_unroutable; }
        const default_action = drop_unroutable();
        counters = host_traffic;
        size = MAX_HOSTS;
    }

    apply {
        hosts.apply();
    }
}
