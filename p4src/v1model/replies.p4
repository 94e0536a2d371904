// Turns the outcome of a packet that was sent to this switch into a reply or a drop.

const bit<16> ETHERNET_BYTES = 14;

// An action that two controls share would have p4c copy the headers in and out.
#define TRUNCATE_PAYLOAD() \
    hdr.netfold.cells = 0; \
    hdr.udp.length = UDP_BYTES + NETFOLD_BYTES; \
    hdr.ipv4.length = IPV4_BYTES + UDP_BYTES + NETFOLD_BYTES; \
    truncate((bit<32>) (ETHERNET_BYTES + IPV4_BYTES + UDP_BYTES + NETFOLD_BYTES))

control Replies(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std_meta) {
    // Addresses the packet back to its sender.
    action reply(bit<8> kind) {
        mac_t mac = hdr.ethernet.source;
        hdr.ethernet.source = hdr.ethernet.destination;
        hdr.ethernet.destination = mac;
        ipv4_t address = hdr.ipv4.source;
        hdr.ipv4.source = hdr.ipv4.destination;
        hdr.ipv4.destination = address;
        udp_port_t port = hdr.udp.source;
        hdr.udp.source = hdr.udp.destination;
        hdr.udp.destination = port;
        hdr.udp.checksum = 0;  // none: the header's checksum and the check word replace it
        hdr.netfold.kind = kind;
        std_meta.egress_spec = std_meta.ingress_port;
        meta.from_switch = true;
    }

    apply {
        if (meta.outcome == Outcome.ADDED) {
            mark_to_drop(std_meta);
        } else if (meta.outcome == Outcome.COMPLETED) {
            reply(KIND_RESULT);
            std_meta.mcast_grp = meta.result_group;
        } else if (meta.outcome == Outcome.SENT_DOWN) {
            reply(hdr.netfold.kind);
            std_meta.mcast_grp = meta.result_group;
        } else if (meta.outcome == Outcome.RESENT) {
            reply(KIND_RESULT);
        } else if (meta.outcome == Outcome.ECHOED) {
            reply(KIND_ECHO);
        } else if (meta.outcome == Outcome.WAITING) {
            reply(KIND_WAITING);
            TRUNCATE_PAYLOAD();
        } else if (meta.outcome == Outcome.BUSY) {
            reply(KIND_BUSY);
            TRUNCATE_PAYLOAD();
        } else if (meta.outcome == Outcome.RELEASED) {
            reply(KIND_RELEASE);
            mark_to_drop(std_meta);  // unless parents.p4 sends it up
        } else if (meta.outcome == Outcome.NO_LEASE || meta.outcome == Outcome.OUT_OF_RANGE) {
            reply(KIND_REFUSAL);
            TRUNCATE_PAYLOAD();
        } else {
            mark_to_drop(std_meta);
        }
    }
}
