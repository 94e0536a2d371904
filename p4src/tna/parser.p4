// The parsers and deparsers. A deparser emits every header that was parsed, so other traffic that
// happens to look like netfold's leaves unchanged. The chip drops a frame that is too short.

const bit<16> HEADER_ONLY_BYTES = UDP_BYTES + NETFOLD_BYTES;
const bit<16> ONE_CELL_BYTES    = HEADER_ONLY_BYTES + CELL_BYTES;

// The rest of `meta` is read only after the lease table has written it.
@noWarn("uninitialized-out-param")
parser NetfoldIngressParser(packet_in packet, out headers_t hdr, out metadata_t meta,
                            out ingress_intrinsic_metadata_t ig_intr_md) {
    Checksum() checksum;

    state start {
        packet.extract(ig_intr_md);
        packet.advance(PORT_METADATA_SIZE);
        meta.for_switch = false;
        meta.has_lanes = 0;
        meta.length = 0;
        meta.sender = Sender.UNKNOWN;
        meta.lane_op = LaneOp.NONE;
        meta.recirculating = false;
        transition select(ig_intr_md.ingress_port) {
            RECIRCULATION_PORT &&& PORTS_PER_PIPE - 1: recirculated;
            default: first_pass;
        }
    }

    state recirculated {
        packet.extract(hdr.bridged);
        transition ethernet;
    }

    state first_pass {
        hdr.bridged.setValid();
        hdr.bridged.pass = Pass.FIRST;
        hdr.bridged.flooded = 0;
        hdr.bridged.port = ig_intr_md.ingress_port;
        transition ethernet;
    }

    state ethernet {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) {
            ETHER_TYPE_IPV4: ipv4;
            default: accept;
        }
    }

    state ipv4 {
        packet.extract(hdr.ipv4);
        transition select(hdr.ipv4.header_words, hdr.ipv4.fragment, hdr.ipv4.protocol) {
            (5, 0, IP_PROTOCOL_UDP): udp;
            default: accept;
        }
    }

    state udp {
        packet.extract(hdr.udp);
        // The lookahead spans the header's version, kind and cells, of which the kind is skipped.
        transition select(hdr.udp.length, packet.lookahead<bit<24>>()[23:16],
                          packet.lookahead<bit<24>>()[7:0]) {
            (HEADER_ONLY_BYTES, WIRE_VERSION, 0): netfold;
            (ONE_CELL_BYTES, WIRE_VERSION, 1): netfold;
            default: accept;
        }
    }

    state netfold {
        packet.extract(hdr.netfold);
        checksum.add(hdr.netfold);
        meta.damaged = checksum.verify();
        transition select(hdr.netfold.cells) {
            0: accept;
            default: cell;
        }
    }

    state cell {
        packet.extract(hdr.cell);
        meta.has_lanes = 1;
        meta.length = 1;
        transition accept;
    }
}

control NetfoldIngressDeparser(packet_out packet, inout headers_t hdr, in metadata_t meta,
                               in ingress_intrinsic_metadata_for_deparser_t ig_dprsr_md) {
    apply {
        packet.emit(hdr);
    }
}

parser NetfoldEgressParser(packet_in packet, out egress_headers_t hdr,
                           out egress_metadata_t meta, out egress_intrinsic_metadata_t eg_intr_md) {
    state start {
        packet.extract(eg_intr_md);
        packet.extract(meta.bridged);
        transition select(meta.bridged.outcome) {
            Outcome.FORWARDED: accept;
            default: netfold;
        }
    }

    state netfold {
        packet.extract(hdr.ethernet);
        packet.extract(hdr.ipv4);
        packet.extract(hdr.udp);
        packet.extract(hdr.netfold);
        transition accept;
    }
}

control NetfoldEgressDeparser(packet_out packet, inout egress_headers_t hdr,
                              in egress_metadata_t meta,
                              in egress_intrinsic_metadata_for_deparser_t eg_dprsr_md) {
    Checksum() ipv4_checksum;
    Checksum() netfold_checksum;

    apply {
        hdr.ipv4.checksum = ipv4_checksum.update(IPV4_FIELDS);
        hdr.netfold.checksum = netfold_checksum.update(NETFOLD_FIELDS);
        packet.emit(hdr);
    }
}
