// netfold for Tofino: the protocol, the tables and the wire format of v1model/netfold.p4.
//
// The lanes fill stages 4 to 11, so everything that they depend on must fit in stages 0 to 3.
#include <core.p4>
#if __TARGET_TOFINO__ == 2
#include <t2na.p4>
#else
#include <tna.p4>
#endif

#include "../shared/outcomes.p4"
#include "../shared/wire.p4"
#include "sizes.p4"
#include "types.p4"
#include "registers.p4"
#include "parser.p4"

#include "forwarder.p4"
#include "lanes.p4"
#include "leases.p4"
#include "parents.p4"
#include "replies.p4"
#include "results.p4"
#include "tags.p4"

control NetfoldIngress(inout headers_t hdr, inout metadata_t meta,
                       in ingress_intrinsic_metadata_t ig_intr_md,
                       in ingress_intrinsic_metadata_from_parser_t ig_prsr_md,
                       inout ingress_intrinsic_metadata_for_deparser_t ig_dprsr_md,
                       inout ingress_intrinsic_metadata_for_tm_t ig_tm_md) {
    Forwarder() forwarder;
    Leases() leases;
    Classifier() classifier;
    Tags() tags;
    Lanes() lanes;
    Replies() replies;
    Parents() parents;
    Counter<bit<64>, bit<8>>(OUTCOMES, CounterType_t.PACKETS) outcomes;
    DirectCounter<bit<64>>(CounterType_t.PACKETS_AND_BYTES) own_traffic;

    action keep() {
        own_traffic.count();
        meta.for_switch = true;
    }

    table own_addresses {
        key = {
            hdr.ipv4.destination: exact @name("address");
            hdr.udp.destination:  exact @name("port");
        }
        actions = { keep; @defaultonly NoAction; }
        const default_action = NoAction();
        counters = own_traffic;
        size = 16;
    }

    apply {
        if (hdr.udp.isValid()) {
            if (own_addresses.apply().hit) {
                if (!hdr.netfold.isValid()) {
                    hdr.bridged.outcome = Outcome.MALFORMED;
                } else if (meta.damaged && hdr.bridged.pass == Pass.FIRST) {
                    // A second pass has part of the sum in its header, and only egress renews the
                    // header's checksum. That pass has not left the chip, so it needs no check.
                    hdr.bridged.outcome = Outcome.DAMAGED;
                } else {
                    leases.apply(hdr, meta);
                    if (meta.sender != Sender.MEMBER || meta.slots_left == 0
                            || hdr.netfold.kind != KIND_CONTRIBUTION) {
                        classifier.apply(hdr, meta, hdr.bridged.outcome);
                    } else if (DEVPORT_PIPE(meta.home_port)
                            != DEVPORT_PIPE(ig_intr_md.ingress_port)) {
                        meta.recirculating = true;  // each pipe has registers of its own
                    } else {
                        tags.apply(hdr.netfold, meta.slot, meta.seq_tag, meta.length, meta.own_bit,
                                   meta.all_ranks, hdr.bridged.pass, meta.lane_op,
                                   hdr.bridged.outcome);
                    }
                }
            }
        }
        if (!meta.for_switch) {
            forwarder.apply(hdr, ig_tm_md);
        }
        lanes.apply(hdr.cell, meta.slot, meta.lane_op, meta.has_lanes);

        replies.apply(hdr, meta, ig_dprsr_md, ig_tm_md);
        if (!meta.recirculating) {
            if (hdr.bridged.outcome == Outcome.COMPLETED || hdr.bridged.outcome == Outcome.RESENT
                    || hdr.bridged.outcome == Outcome.ECHOED) {
                parents.apply(hdr, ig_tm_md);
            }
        }
        if (!meta.recirculating) {
            outcomes.count((bit<8>) hdr.bridged.outcome);
        }
    }
}

control NetfoldEgress(inout egress_headers_t hdr, inout egress_metadata_t meta,
                      in egress_intrinsic_metadata_t eg_intr_md,
                      in egress_intrinsic_metadata_from_parser_t eg_prsr_md,
                      inout egress_intrinsic_metadata_for_deparser_t eg_dprsr_md,
                      inout egress_intrinsic_metadata_for_output_port_t eg_oport_md) {
    Results() results;

    apply {
        if (meta.bridged.outcome == Outcome.COMPLETED
                || meta.bridged.outcome == Outcome.SENT_DOWN) {
            results.apply(hdr, eg_intr_md, eg_dprsr_md);
        } else if (meta.bridged.flooded == 1 && eg_intr_md.egress_port == meta.bridged.port) {
            eg_dprsr_md.drop_ctl = 1;  // a flooded frame does not go back where it came from
        }
    }
}

Pipeline(NetfoldIngressParser(), NetfoldIngress(), NetfoldIngressDeparser(),
         NetfoldEgressParser(), NetfoldEgress(), NetfoldEgressDeparser()) pipe;

// The controller reads the program's limits from here, through the P4Info.
@netfold[slots=SLOTS, cells_per_slot=CELLS_PER_SLOT, max_cells=MAX_CELLS, max_ranks=MAX_RANKS,
         max_members=MAX_MEMBERS, pipes=PIPES, ports_per_pipe=PORTS_PER_PIPE,
         recirculation_port=RECIRCULATION_PORT, recirculation_gbps=RECIRCULATION_GBPS,
         passes_per_result=2]
Switch(pipe) main;
