// Isolates tenants: a packet reaches the registers only inside its own lease's region.

control Leases(in headers_t hdr, inout metadata_t meta, in standard_metadata_t std_meta) {
    direct_counter(CounterType.packets_and_bytes) traffic;

    // A block of up to `cells` cells may start at any of the first `starts` slots from `base`.
    // `results` is the multicast group of the region's members.
    action admit(index_t base, bit<16> starts, bit<8> cells, ranks_t own_bit, ranks_t all_ranks,
                 multicast_t results) {
        meta.admitted = meta.is_request && hdr.netfold.slot < starts && hdr.netfold.cells <= cells;
        meta.outcome = meta.is_request ? Outcome.OUT_OF_RANGE : Outcome.FOREIGN;  // unless admitted
        meta.region = base;
        meta.slot = base + (index_t) hdr.netfold.slot;
        meta.own_bit = own_bit;
        meta.all_ranks = all_ranks;
        meta.result_group = results;
    }

    // Whatever the parent answers goes to every member below, and bypasses the registers.
    action relay(multicast_t results) {
        meta.outcome = meta.is_request ? Outcome.FOREIGN : Outcome.SENT_DOWN;
        meta.result_group = results;
    }

    // Only a request gets a refusal. Otherwise two switches could refuse each other for ever.
    action refuse() {
        meta.outcome = meta.is_request ? Outcome.NO_LEASE : Outcome.FOREIGN;
    }

    table members {
        key = {
            hdr.netfold.lease:     exact @name("lease");
            hdr.netfold.rank:      exact @name("rank");
            std_meta.ingress_port: exact @name("port");
            hdr.netfold.secret:    exact @name("secret");
        }
        actions = { admit; relay; @defaultonly refuse; }
        const default_action = refuse();
        counters = traffic;
        size = MAX_MEMBERS;
    }

    apply {
        meta.is_request = hdr.netfold.kind == KIND_CONTRIBUTION || hdr.netfold.kind == KIND_PROBE
                          || (SHARING == 1 && hdr.netfold.kind == KIND_RELEASE);
        members.apply();
    }
}
