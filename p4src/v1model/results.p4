// Addresses each copy of a multicast result to its rank, with that rank's own secret.

control Results(inout headers_t hdr, inout standard_metadata_t standard) {
    direct_counter(CounterType.packets_and_bytes) traffic;

    action deliver(mac_t mac, ipv4_t address, udp_port_t port, secret_t secret) {
        hdr.ethernet.destination = mac;
        hdr.ipv4.destination = address;
        hdr.udp.destination = port;
        hdr.netfold.rank = standard.egress_rid;
        hdr.netfold.secret = secret;
    }

    // The lease was revoked while this copy waited in the queue.
    action withhold() {
        mark_to_drop(standard);
    }

    table members {
        key = {
            hdr.netfold.lease:   exact @name("lease");
            standard.egress_rid: exact @name("rank");
        }
        actions = { deliver; @defaultonly withhold; }
        const default_action = withhold();
        counters = traffic;
        size = MAX_MEMBERS;
    }

    apply {
        members.apply();
    }
}
