/* The hash algorithms of v1model, over a string of bits that the program feeds in pieces. */
#include "tables.h"

enum algorithm { CSUM16, XOR16, IDENTITY, CRC16, CRC32 };

/* The program zeroes this, and sets the algorithm. */
struct hash {
    uint32_t algorithm, size_bytes;
    uint64_t value, pending, pending_bits; /* Fewer than eight bits are pending. */
};

static uint64_t reflected_crc(uint64_t remainder, uint8_t byte, uint32_t polynomial) {
    remainder ^= byte;
    for (int bit = 0; bit < 8; bit++) remainder = remainder >> 1 ^ (remainder & 1 ? polynomial : 0);
    return remainder;
}

static void add_byte(struct hash *hash, uint8_t byte) {
    uint64_t in_word = hash->size_bytes % 2 ? byte : byte << 8;
    switch (hash->algorithm) {
    case CSUM16: hash->value += in_word; break;
    case XOR16: hash->value ^= in_word; break;
    case IDENTITY:
        if (hash->size_bytes < 8) hash->value = hash->value << 8 | byte;
        break;
    case CRC16: hash->value = reflected_crc(hash->value, byte, 0xA001); break;
    case CRC32: /* The remainder is kept complemented, so that it can start as 0. */
        hash->value = reflected_crc(hash->value ^ UINT32_MAX, byte, 0xEDB88320) ^ UINT32_MAX;
    }
    hash->size_bytes++;
}

EXPORT void hash_bits(struct hash *hash, uint32_t bits, uint32_t count) {
    hash->pending = hash->pending << count | bits;
    for (hash->pending_bits += count; hash->pending_bits >= 8; hash->pending_bits -= 8)
        add_byte(hash, (uint8_t)(hash->pending >> (hash->pending_bits - 8)));
}

EXPORT void hash_bytes(struct hash *hash, const uint8_t *bytes, uint32_t size) {
    for (size_t i = 0; i < size; i++) hash_bits(hash, bytes[i], 8);
}

/* The bits are padded to whole bytes before the payload, which may be empty. */
EXPORT uint64_t hash_result(struct hash *hash, const uint8_t *payload, uint32_t size) {
    hash_bits(hash, 0, -hash->pending_bits % 8);
    hash_bytes(hash, payload, size);
    uint64_t value = hash->value;
    if (hash->algorithm != CSUM16) return value;
    while (value >> 16) value = (value & 0xFFFF) + (value >> 16);
    return value ^ 0xFFFF;
}
