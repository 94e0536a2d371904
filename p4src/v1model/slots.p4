// The aggregation itself. A slot is tagged with the packet that first filled it:
//
//   against the tag                          the switch
//   another lease or turn, or a newer seq    overwrites the slot
//   the same, rank not yet counted           adds; the last rank completes the sum
//   the same, rank counted, slot complete    sends the sum again
//   the same, rank counted, slot incomplete  answers with the ranks seen so far
//   an older seq, or another length          drops the packet
//
// So nothing ever clears a register, and a packet reads only cells that its own lease wrote.
//
// In a selective sum, a member that has nothing to add may send a header alone. The first cells to
// come are then stored, and a header that draws the sum is given the slot's cells.

// P4 has no loops, so these macros unroll one. The conditions nest, so a short payload costs only
// the cells that it has. A slot is one cell in each of five register banks, so BMv2 computes an
// index for each slot and not for each cell.
#define IF_CELL(i, bank, op, rest) if (hdr.netfold.cells > i) { op(i, bank); rest }
#define IF_SLOT(i, op, rest) \
    IF_CELL(i, bank0, op, IF_CELL(i + 1, bank1, op, IF_CELL(i + 2, bank2, op, \
    IF_CELL(i + 3, bank3, op, IF_CELL(i + 4, bank4, op, \
    if (hdr.netfold.cells > i + 5) { next_slot(); rest })))))
#define EACH_CELL(op) \
    IF_SLOT(0, op, IF_SLOT(5, op, IF_SLOT(10, op, IF_SLOT(15, op, IF_SLOT(20, op, \
    IF_SLOT(25, op, IF_CELL(30, bank0, op, IF_CELL(31, bank1, op, ))))))))

#define STORE(i, bank) bank.write(slot, hdr.cells[i].lanes)
#define LOAD(i, bank)  hdr.cells[i].setValid(); \
                       bank.read(hdr.cells[i].lanes, slot)
#define ADD(i, bank)   bank.read(lanes, slot); \
                       hdr.cells[i].lanes = hdr.cells[i].lanes + lanes; \
                       STORE(i, bank)

control Slots(inout headers_t hdr, inout metadata_t meta) {
    register<lease_t>(SLOTS)    leases;
    register<turn_t>(SLOTS)     turns;
    register<seq_t>(SLOTS)      seqs;
    register<bit<8>>(SLOTS)     lengths;
    register<ranks_t>(SLOTS)    ranks;
    register<exponent_t>(SLOTS) exponents;
    register<bit<8>>(SLOTS)     flags;
    register<bit<64>>(SLOTS)    checks;
    register<lanes_t>(SLOTS)    bank0;
    register<lanes_t>(SLOTS)    bank1;
    register<lanes_t>(SLOTS)    bank2;
    register<lanes_t>(SLOTS)    bank3;
    register<lanes_t>(SLOTS)    bank4;

    index_t    slot;  // that of the cell in hand
    lease_t    lease;
    turn_t     turn;
    seq_t      seq;
    bit<8>     length;
    ranks_t    seen;
    exponent_t exponent;
    bit<8>     flag_bits;
    bit<64>    check;
    lanes_t    lanes;
    bool       may_differ;  // the packet's length, from the slot's

    action read_slot() {
        slot = meta.slot;
        leases.read(lease, meta.slot);
        turns.read(turn, meta.slot);
        seqs.read(seq, meta.slot);
        lengths.read(length, meta.slot);
        ranks.read(seen, meta.slot);
        exponents.read(exponent, meta.slot);
        flags.read(flag_bits, meta.slot);
        checks.read(check, meta.slot);
    }

    action next_slot() {
        slot = slot + 1;
    }

    action claim_slot() {
        leases.write(meta.slot, hdr.netfold.lease);
        turns.write(meta.slot, meta.turn);
        seqs.write(meta.slot, hdr.netfold.seq);
        seen = 0;
        meta.claimed = true;
    }

    action reduce_header() {
        hdr.netfold.exponent = hdr.netfold.exponent > exponent ? hdr.netfold.exponent : exponent;
        hdr.netfold.flags = hdr.netfold.flags | flag_bits;
        hdr.netfold.check = hdr.netfold.check + check;
    }

    action count_rank() {
        seen = seen | meta.own_bit;
        ranks.write(meta.slot, seen);
        exponents.write(meta.slot, hdr.netfold.exponent);
        flags.write(meta.slot, hdr.netfold.flags);
        checks.write(meta.slot, hdr.netfold.check);
        meta.outcome = seen == meta.all_ranks ? Outcome.COMPLETED : Outcome.ADDED;
    }

    action load_header() {
        hdr.netfold.exponent = exponent;
        hdr.netfold.flags = flag_bits;
        hdr.netfold.check = check;
        meta.outcome = Outcome.RESENT;
    }

    action take_slots_length() {
        hdr.netfold.cells = length;
        hdr.udp.length = UDP_BYTES + NETFOLD_BYTES + (bit<16>) length * CELL_BYTES;
        hdr.ipv4.length = IPV4_BYTES + hdr.udp.length;
    }

    action allow_growth() {
        may_differ = true;
    }

    // BMv2 aborts if a packet grows by over 512 bytes, so the controller lists no lease there.
    table growth {
        key = { hdr.netfold.lease: exact @name("lease"); }
        actions = { allow_growth; @defaultonly NoAction; }
        const default_action = NoAction();
        size = MAX_MEMBERS;
    }

    apply {
        bool stores = false;
        bool loads = false;
        read_slot();
        may_differ = false;
        if (hdr.netfold.flags & flag_bits & FLAG_SELECTIVE != 0
                && (hdr.netfold.cells == 0 || length == 0)) {
            growth.apply();
        }
        if (hdr.netfold.lease != lease || meta.turn != turn || hdr.netfold.seq > seq) {
            claim_slot();
            count_rank();
            stores = true;
        } else if (hdr.netfold.seq < seq) {
            meta.outcome = Outcome.STALE;
        } else if (hdr.netfold.cells != length && !may_differ) {
            meta.outcome = Outcome.WRONG_LENGTH;
        } else if (seen & meta.own_bit == 0) {
            reduce_header();
            count_rank();
            if (length == 0) {
                stores = true;
            } else if (hdr.netfold.cells == 0) {
                loads = meta.outcome == Outcome.COMPLETED;
            } else {
                EACH_CELL(ADD)
            }
        } else if (seen != meta.all_ranks) {
            hdr.netfold.check = seen;
            meta.outcome = Outcome.WAITING;
        } else if (hdr.netfold.cells > length) {
            meta.outcome = Outcome.WRONG_LENGTH;
        } else {
            load_header();
            loads = true;
        }

        if (stores) {
            lengths.write(meta.slot, hdr.netfold.cells);
            EACH_CELL(STORE)
        } else if (loads) {
            take_slots_length();
            EACH_CELL(LOAD)
        }
    }
}
