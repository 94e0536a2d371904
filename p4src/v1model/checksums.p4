// The check word guards the lanes from end to end. It cannot guard fields that are reduced by
// maximum or OR, nor those that choose the slot, so the header has a checksum of its own.

#define NETFOLD_FIELDS { hdr.netfold.version, hdr.netfold.kind, hdr.netfold.cells, \
    hdr.netfold.flags, hdr.netfold.exponent, hdr.netfold.rank, hdr.netfold.slot, \
    hdr.netfold.seq, hdr.netfold.lease, hdr.netfold.secret, hdr.netfold.check }

#define IPV4_FIELDS { hdr.ipv4.version, hdr.ipv4.header_words, hdr.ipv4.traffic_class, \
    hdr.ipv4.length, hdr.ipv4.identification, hdr.ipv4.flags, hdr.ipv4.fragment, hdr.ipv4.ttl, \
    hdr.ipv4.protocol, hdr.ipv4.source, hdr.ipv4.destination }

control VerifyChecksums(inout headers_t hdr, inout metadata_t meta) {
    apply {
        verify_checksum(hdr.netfold.isValid(), NETFOLD_FIELDS, hdr.netfold.checksum,
                        HashAlgorithm.csum16);
    }
}

control UpdateChecksums(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(meta.from_switch, IPV4_FIELDS, hdr.ipv4.checksum, HashAlgorithm.csum16);
        update_checksum(meta.from_switch, NETFOLD_FIELDS, hdr.netfold.checksum,
                        HashAlgorithm.csum16);
    }
}
