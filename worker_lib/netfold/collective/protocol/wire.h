/* The wire format, as p4src/shared/wire.p4 spells it for the switch. */
#ifndef NETFOLD_WIRE_H
#define NETFOLD_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "netfold needs a little-endian host");

enum {
    WIRE_VERSION = 0xF1,
    HEADER_BYTES = 40,
    CELL_BYTES = 256,
    MAX_CELLS = 32,
    MAX_WORDS = MAX_CELLS * CELL_BYTES / 4,
    FLAG_NONFINITE = 1, /* the announced block holds a NaN or an infinity */
    FLAG_UNCHAINED = 2, /* the sender has no following run to announce */
    FLAG_SELECTIVE = 4, /* the sum goes only to the members that ask, and the rest get its header */
    FLAG_ASKS = 8,
    FLAG_SHARED = 16, /* the switch shares this lease's region in time, and wants a release */
};

enum kind { CONTRIBUTION = 1, PROBE, RESULT, WAITING, REFUSAL, ECHO, BUSY, RELEASE };

/* In host order, without the version and the checksum. */
struct header {
    uint8_t kind, cells, flags;
    uint16_t exponent, rank, slot;
    uint32_t seq;
    uint64_t lease, secret, check;
};

void write_header(const struct header *header, uint8_t *packet);

/* False for a packet of another version, of the wrong length, or with a damaged header. */
bool read_header(const uint8_t *packet, size_t size, struct header *header);

/* Both swap the words' bytes, and return the weighted sum that the check word is made of. */
uint64_t write_words(const uint32_t *words, size_t count, uint8_t *payload);
uint64_t read_words(const uint8_t *payload, size_t count, uint32_t *words);

#endif
