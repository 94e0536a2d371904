// What the switch did with a packet. Each value is an index of the `outcomes` counter.
enum bit<8> Outcome {
    FORWARDED    = 0,
    ADDED        = 1,
    COMPLETED    = 2,
    RESENT       = 3,
    WAITING      = 4,
    ECHOED       = 5,
    SENT_UP      = 6,
    SENT_DOWN    = 7,
    NO_LEASE     = 8,
    OUT_OF_RANGE = 9,
    STALE        = 10,
    WRONG_LENGTH = 11,
    DAMAGED      = 12,
    MALFORMED    = 13,
    FOREIGN      = 14,  // an answer that is not from this switch's parent, or a request that is
    NO_ROUTE     = 15,
    BUSY         = 16,  // a borrower's request, while another lease holds the region
    RELEASED     = 17
}
const bit<32> OUTCOMES = 18;
