// netfold for v1model: sums the packets sent to this switch, and forwards all others.
#include <core.p4>
#include <v1model.p4>

#include "../shared/outcomes.p4"
#include "../shared/wire.p4"
#include "types.p4"

#include "checksums.p4"
#include "forwarder.p4"
#include "leases.p4"
#include "parents.p4"
#include "parser.p4"
#include "replies.p4"
#include "results.p4"
#include "askers.p4"
#include "sharing.p4"
#ifdef NARROW
#include "narrow_slots.p4"
#else
#include "slots.p4"
#endif

control NetfoldIngress(inout headers_t hdr, inout metadata_t meta,
                       inout standard_metadata_t std_meta) {
    Forwarder() forwarder;
    Leases() leases;
    Sharing() sharing;
    Slots() slots;
    Askers() askers;
    Replies() replies;
    Parents() parents;
    counter(OUTCOMES, CounterType.packets) outcomes;

    apply {
        bool for_switch;
        forwarder.apply(hdr, meta, std_meta, for_switch);
        if (for_switch) {
            bit<16> length = UDP_BYTES + NETFOLD_BYTES + (bit<16>) hdr.netfold.cells * CELL_BYTES;
            if (!hdr.netfold.isValid() || std_meta.parser_error != error.NoError) {
                meta.outcome = Outcome.MALFORMED;
            } else if (std_meta.checksum_error == 1) {
                meta.outcome = Outcome.DAMAGED;
            } else if (hdr.udp.length != length) {
                meta.outcome = Outcome.MALFORMED;
            } else {
                leases.apply(hdr, meta, std_meta);
            }

            if (SHARING == 1 && meta.admitted) {
                sharing.apply(hdr, meta, std_meta);
            }

            // Once the slot has been applied, the flags are those of all its members.
            bit<8> own_flags = hdr.netfold.flags;
            if (meta.admitted) {
                if (hdr.netfold.kind == KIND_PROBE) {
                    meta.outcome = Outcome.ECHOED;
                } else if (hdr.netfold.kind == KIND_RELEASE) {
                    meta.outcome = Outcome.RELEASED;
                } else {
                    slots.apply(hdr, meta);
                }
            }
            if (SELECTIVE == 1 && hdr.netfold.isValid() && own_flags & FLAG_SELECTIVE != 0) {
                askers.apply(hdr, meta, own_flags & FLAG_ASKS != 0);
            }
            replies.apply(hdr, meta, std_meta);
            if (meta.outcome == Outcome.COMPLETED || meta.outcome == Outcome.RESENT
                    || meta.outcome == Outcome.ECHOED
                    || (meta.outcome == Outcome.RELEASED && !meta.still_holds)) {
                parents.apply(hdr, meta, std_meta);
            }
        }
        outcomes.count((bit<32>) (bit<8>) meta.outcome);
    }
}

control NetfoldEgress(inout headers_t hdr, inout metadata_t meta,
                      inout standard_metadata_t std_meta) {
    Results() results;
    Trim() trim;

    apply {
        if (std_meta.mcast_grp != 0) {
            if (meta.from_switch) {
                results.apply(hdr, std_meta);
            } else if (std_meta.egress_port == std_meta.ingress_port) {
                mark_to_drop(std_meta);  // a flooded frame does not go back where it came from
            }
        }
        if (SELECTIVE == 1 && meta.from_switch && hdr.netfold.flags & FLAG_SELECTIVE != 0) {
            trim.apply(hdr, meta);
        }
    }
}

// The controller reads the program's limits from here, through the P4Info.
@netfold[slots=SLOTS, cells_per_slot=CELLS_PER_SLOT, max_cells=MAX_CELLS, max_ranks=MAX_RANKS,
         max_members=MAX_MEMBERS, selective=SELECTIVE, sharing=SHARING]
V1Switch(NetfoldParser(), VerifyChecksums(), NetfoldIngress(), NetfoldEgress(),
         UpdateChecksums(), NetfoldDeparser()) main;
