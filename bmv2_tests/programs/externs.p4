// Tries each of v1model's externs that a request names, and answers by the port that it came from.
#include <core.p4>
#include <v1model.p4>

const bit<16> REQUEST = 0x88B6;
enum bit<8> Op {
    CRC16 = 1, CRC32 = 2, CSUM16 = 3, XOR16 = 4, IDENTITY = 5, RANDOM = 6, TIME = 7, METER = 8,
    DIRECT_METER = 9, CLONE_INGRESS = 10, CLONE_EGRESS = 11, RESUBMIT = 12, RECIRCULATE = 13,
    PUSH = 14, POP = 15, SWAP = 16, CHECKSUM = 17, TRUNCATE_AND_MULTICAST = 18, LOOP = 19
}

header ethernet_h { bit<32> prefix; bit<16> port; bit<48> source; bit<16> ether_type; }
header request_h {
    Op op; bit<8> tags; bit<4> nibble; bit<28> a; bit<64> answer;
    bit<8> instance_type; bit<8> kept; bit<8> lost; bit<8> checksum_error; bit<16> length;
}
header tag_h { bit<16> value; }
struct headers_t { ethernet_h ethernet; request_h request; tag_h[3] tags; tag_h absent; }
struct metadata_t {
    @field_list(1) bit<8> kept; bit<8> lost; bit<8> tags_left; bool sums; bit<64> hashed;
}

#define HASHED { hdr.request.a, hdr.tags[0].value, hdr.tags[1].value, 8w0x5A }
#define HASH(algorithm) hash(meta.hashed, HashAlgorithm.algorithm, 64w5, HASHED, 64w1 << 63); \
    hdr.request.answer = meta.hashed

parser ExternsParser(packet_in packet, out headers_t hdr, inout metadata_t meta,
                     inout standard_metadata_t std_meta) {
    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) { REQUEST: request; default: accept; }
    }
    state request {
        packet.extract(hdr.request);
        meta.tags_left = hdr.request.tags;
        transition tags;
    }
    state tags {
        transition select(meta.tags_left) { 0: accept; default: tag; }
    }
    state tag {
        packet.extract(hdr.tags.next);
        meta.tags_left = meta.tags_left - 1;
        transition tags;
    }
}

control Verify(inout headers_t hdr, inout metadata_t meta) {
    apply {
        verify_checksum(true, { hdr.ethernet.source }, hdr.absent.value, HashAlgorithm.csum16);
    }
}

control ExternsIngress(inout headers_t hdr, inout metadata_t meta,
                       inout standard_metadata_t std_meta) {
    meter(4, MeterType.packets) rates;
    direct_meter<bit<64>>(MeterType.bytes) flow_rates;
    register<bit<64>>(4) words;
    register<bit<256>>(4) wide_words;

    action mark(bit<8> kept) {
        flow_rates.read(hdr.request.answer);
        meta.kept = kept;
    }
    action unmarked(bit<8> kept) { meta.kept = kept; }
    table flows {
        key = { hdr.request.a: range; }
        actions = { mark; unmarked; }
        default_action = unmarked(9);
        meters = flow_rates;
    }

    apply {
        std_meta.egress_spec = (bit<9>) hdr.ethernet.port;
        if (!hdr.request.isValid()) { return; }
        if (std_meta.instance_type != 0 && hdr.request.op != Op.LOOP) {
            hdr.request.answer = (bit<64>) std_meta.instance_type << 16
                                 | (bit<64>) std_meta.ingress_port;
            return;
        }
        meta.kept = 1;
        meta.lost = 1;
        Op op = hdr.request.op;
        if (op == Op.CRC16) { HASH(crc16); }
        else if (op == Op.CRC32) { HASH(crc32); }
        else if (op == Op.CSUM16) { HASH(csum16); }
        else if (op == Op.XOR16) { HASH(xor16); }
        else if (op == Op.IDENTITY) { HASH(identity); }
        else if (op == Op.RANDOM) { random(hdr.request.answer, 10, 12); }
        else if (op == Op.DIRECT_METER) { flows.apply(); }
        else if (op == Op.METER) {
            rates.execute_meter((bit<32>) hdr.request.a, hdr.request.answer);
        } else if (op == Op.CLONE_INGRESS) {
            hdr.request.answer = 77;
            clone_preserving_field_list(CloneType.I2E, 5, 1);
        } else if (op == Op.RESUBMIT || op == Op.LOOP) {
            hdr.request.nibble = 7;
            resubmit_preserving_field_list(1);
        } else if (op == Op.PUSH) {
            hdr.tags.push_front(1);
            hdr.tags[0].setValid();
            hdr.tags[0].value = 0xFFFF;
        } else if (op == Op.POP) {
            hdr.tags.pop_front(1);
            hdr.tags[1].setInvalid();
        } else if (op == Op.SWAP) {
            bit<64> given = hdr.request.answer;
            bit<256> wide;
            words.read(hdr.request.answer, (bit<32>) hdr.request.a);
            words.write((bit<32>) hdr.request.a, given);
            wide_words.read(wide, (bit<32>) hdr.request.a);
            wide_words.write((bit<32>) hdr.request.a, wide + (bit<256>) given);
        } else if (op == Op.TRUNCATE_AND_MULTICAST) {
            truncate(20);
            std_meta.mcast_grp = 1;
        }
    }
}

control ExternsEgress(inout headers_t hdr, inout metadata_t meta,
                      inout standard_metadata_t std_meta) {
    apply {
        if (!hdr.request.isValid()) { return; }
        hdr.request.instance_type = (bit<8>) std_meta.instance_type;
        hdr.request.kept = meta.kept;
        hdr.request.lost = meta.lost;
        hdr.request.checksum_error = (bit<8>) std_meta.checksum_error;
        hdr.request.length = (bit<16>) std_meta.packet_length;
        meta.sums = hdr.request.op == Op.CHECKSUM;
        if (hdr.request.op == Op.TIME) {
            hdr.request.answer = (bit<64>) std_meta.egress_global_timestamp;
            hdr.request.a = (bit<28>) (std_meta.egress_global_timestamp
                                       - std_meta.ingress_global_timestamp);
        } else if (hdr.request.op == Op.CLONE_EGRESS && std_meta.instance_type == 0) {
            hdr.request.answer = 77;
            clone_preserving_field_list(CloneType.E2E, 5, 1);
        } else if (hdr.request.op == Op.RECIRCULATE && hdr.request.nibble == 0) {
            hdr.request.nibble = 7;
            recirculate_preserving_field_list(1);
        }
    }
}

control Update(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(meta.sums, HASHED, hdr.request.length, HashAlgorithm.csum16);
        update_checksum_with_payload(meta.sums, { hdr.request.a }, hdr.tags[0].value,
                                     HashAlgorithm.csum16);
    }
}

control ExternsDeparser(packet_out packet, in headers_t hdr) {
    apply { packet.emit(hdr); }
}

V1Switch(ExternsParser(), Verify(), ExternsIngress(), ExternsEgress(), Update(),
         ExternsDeparser()) main;
