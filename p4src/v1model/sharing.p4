// Shares a region in time. Its owner and its borrowers each have a lease on the same slots, and one
// of them holds the region at a time:
//
//   from            a contribution                         a probe
//   the owner       takes the region, whoever holds it     is echoed
//   a borrower      takes it if it is vacant, or is        is echoed if a contribution would be
//                   answered "busy"                        let in, or is answered "busy"
//
// A region is vacant once each of the holder's members that has contributed has sent a release. In
// case one is lost, it is also vacant when the holder has been silent for HOLD_US.
//
// A long block's tag is in its first slot alone, so a tag cannot show that another lease has since
// written the other slots. Each time that a borrower takes the region, a new *turn* therefore begins,
// and slots.p4 trusts no tag from an earlier turn.

// A member that awaits a sum retransmits at least every 100 ms.
const bit<48> HOLD_US = 250000;

control Sharing(inout headers_t hdr, inout metadata_t meta, in standard_metadata_t std_meta) {
    // Each has an entry for a region, at the index of its first slot.
    register<lease_t>(SLOTS) holders;
    register<ranks_t>(SLOTS) active_members;
    register<bit<48>>(SLOTS) used_at;
    register<turn_t>(SLOTS)  turns;

    bool    borrows;
    lease_t holder;
    ranks_t active;
    bit<48> last_us;

    action own() {}

    action borrow() {
        borrows = true;
    }

    // A lease that has its region to itself is not listed.
    table roles {
        key = { hdr.netfold.lease: exact @name("lease"); }
        actions = { own; borrow; @defaultonly NoAction; }
        const default_action = NoAction();
        size = MAX_MEMBERS;
    }

    action read_region() {
        holders.read(holder, meta.region);
        active_members.read(active, meta.region);
        used_at.read(last_us, meta.region);
        hdr.netfold.flags = hdr.netfold.flags | FLAG_SHARED;
    }

    action take_region() {
        holders.write(meta.region, hdr.netfold.lease);
        active = 0;
        meta.turn = borrows ? meta.turn + 1 : meta.turn;
        turns.write(meta.region, meta.turn);
    }

    action hold_region() {
        active_members.write(meta.region, active | meta.own_bit);
        used_at.write(meta.region, std_meta.ingress_global_timestamp);
    }

    action release_region() {
        active = active & ~meta.own_bit;
        active_members.write(meta.region, active);
        meta.still_holds = active != 0;
    }

    action turn_away() {
        meta.admitted = false;
        meta.outcome = Outcome.BUSY;
    }

    apply {
        borrows = false;
        turns.read(meta.turn, meta.region);
        if (roles.apply().hit) {
            read_region();
            bool holds = holder == hdr.netfold.lease;
            bool is_vacant = active == 0 || std_meta.ingress_global_timestamp - last_us > HOLD_US;
            if (hdr.netfold.kind == KIND_RELEASE) {
                if (holds) {
                    release_region();
                }
            } else if (borrows && !holds && !is_vacant) {
                turn_away();
            } else if (hdr.netfold.kind == KIND_CONTRIBUTION) {
                if (!holds) {
                    take_region();
                }
                hold_region();
            }
        }
    }
}
