#include "protocol/stream.h"

#include <stdlib.h>
#include <string.h>

#include "protocol/check.h"
#include "protocol/congestion.h"
#include "protocol/run.h"

enum {
    ON_THE_WIRE = 16,    /* header-only packets that take as much of a link as a full one */
    IN_THE_BUFFER = 2,   /* the same for a socket's buffer, where bookkeeping outweighs them */
    REORDERING = 3,      /* results that may overtake one before it counts as lost */
    FAILED_CHECKS = 3,   /* a sum gets this many tries, since a result may be damaged in transit */
    SILENT_TIMEOUTS = 8, /* in a row, or a rank that was itself paused would blame the switch */
    BATCH = 48,          /* packets worth waiting for: one segmentation offload */
    METERED_BLOCKS = 256, /* a run of this many, or of two windows, is long enough to be timed */
};
#define SILENCE_S 0.6
#define MAX_PROBE_INTERVAL_S 0.5
#define BUSY_PROBE_INTERVAL_S 0.02

/* A packet that was sent and, once it is held, its result. */
struct record {
    uint32_t seq;
    bool held, retransmitted;
    bool full;        /* whether it moves a block, in either direction */
    bool sends, asks; /* whether it holds this member's words, and whether its result is wanted whole */
    bool is_long;     /* whether it has a payload, if only of zeros */
    uint32_t flow;    /* packets of one flow have the same size at each member, so keep their order */
    uint8_t failed_checks;
    uint16_t exponent; /* agreed for the block that it carries */
    uint16_t announced; /* this member's own exponent, for the block that it announces */
    uint64_t order;    /* when it was last sent, counted among packets of its own size */
    double sent_s;
    struct header result;
};

struct stream {
    struct stream_status status;
    struct stream_config config;
    struct congestion congestion;
    uint64_t own_multiplier, all_multipliers;

    struct run run, following; /* the frontier is in `run` */
    bool has_following;

    uint32_t next; /* the first seq not yet sent */
    uint32_t max_buffered;
    /* These are kept for each size, because the two sizes are sent apart and overtake each other. */
    uint32_t in_flight[2];
    uint64_t sent_order[2];
    uint64_t *answered_order; /* for each flow */
    bool may_have_lost;
    uint32_t timeouts, unanswered_timeouts, retransmits_due;
    double timed_out_s;

    uint32_t index_mask;
    struct record *records; /* by seq, for at least two windows */
    uint32_t *sums;         /* each record's result words */
};

static size_t index_of(const struct stream *stream, uint32_t seq) {
    return seq & stream->index_mask;
}

static struct record *record_of(const struct stream *stream, uint32_t seq) {
    return &stream->records[index_of(stream, seq)];
}

static uint32_t *sum_of(const struct stream *stream, uint32_t seq) {
    return stream->sums + index_of(stream, seq) * stream->config.words;
}

static const struct run *run_of(const struct stream *stream, uint32_t seq) {
    return seq >= stream->run.end && stream->run.chains ? &stream->following : &stream->run;
}

static uint8_t full_cells(const struct stream *stream) {
    return (uint8_t)(stream->config.words * 4 / CELL_BYTES);
}

size_t stream_packet_bytes(const struct stream *stream) {
    return HEADER_BYTES + (size_t)stream->config.words * 4;
}

struct stream *stream_new(const struct stream_config *config) {
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream) return NULL;
    stream->config = *config;
    size_t capacity = 2;
    while (capacity < 2 * config->window) capacity *= 2;
    stream->index_mask = (uint32_t)capacity - 1;
    stream->records = calloc(capacity, sizeof *stream->records);
    stream->sums = aligned_alloc(CACHE_LINE_BYTES, capacity * config->words * sizeof *stream->sums);
    stream->answered_order = calloc(2 + 2 * config->members, sizeof *stream->answered_order);
    if (!stream->records || !stream->sums || !stream->answered_order) {
        stream_free(stream);
        return NULL;
    }
    for (uint32_t member = 0; member < config->members; member++)
        stream->all_multipliers += member_multiplier(config->key, member);
    stream->own_multiplier = member_multiplier(config->key, config->member);
    stream->congestion = congestion_new(config->window);
    stream->max_buffered = UINT32_MAX;
    stream->status.min_round_trip_s = INFINITY;
    stream_restart(stream, PROBING, 0);
    return stream;
}

void stream_free(struct stream *stream) {
    free(stream->records);
    free(stream->sums);
    free(stream->answered_order);
    free(stream);
}

struct stream_status *stream_status(struct stream *stream) { return &stream->status; }

void stream_restart(struct stream *stream, uint32_t state, uint32_t seq) {
    stream->status.state = state;
    stream->status.frontier = stream->next = seq;
    stream->status.provisional = false;
    stream->run = (struct run){.data_end = seq, .end = seq};
    stream->has_following = false;
    stream->status.timer_s = state == PROBING ? 0 : INFINITY;
    stream->timeouts = 0;
}

static uint64_t run_salt(const struct stream *stream, uint64_t salt) {
    return mix64(salt ^ stream->config.key) + stream->config.lease;
}

void stream_limit_flight(struct stream *stream, uint32_t packets) {
    stream->max_buffered = packets;
    congestion_limit(&stream->congestion, packets);
}

void stream_begin(struct stream *stream, const struct feed *feed, uint64_t first, uint64_t end,
                  uint64_t salt, double now_s) {
    stream->run = plan_run(*feed, first, end, stream->next, stream->config.lead);
    stream->run.salt = run_salt(stream, salt);
    stream->has_following = false;
    stream->status.runs++;
    stream->status.next_block = first;
    stream->in_flight[false] = stream->in_flight[true] = 0;
    stream->timeouts = stream->unanswered_timeouts = stream->retransmits_due = 0;
    stream->status.progress_s = stream->status.last_reply_s = now_s;
    stream->status.timer_s = now_s;
    stream->status.state = RUNNING;
}

void stream_chain(struct stream *stream, const struct feed *feed, uint64_t blocks, uint64_t salt) {
    if (stream->has_following || stream->run.feed.raw || stream->run.lead < stream->config.lead)
        return;
    stream->following = plan_chained_run(&stream->run, *feed, blocks);
    stream->following.salt = run_salt(stream, salt);
    stream->has_following = true;
}

/* Sending */

static struct header own_header(const struct stream *stream, uint8_t kind, uint32_t seq) {
    const struct stream_config *config = &stream->config;
    return (struct header){.kind = kind,
                           .rank = (uint16_t)config->member,
                           .slot = (uint16_t)(seq % config->slots * config->span),
                           .seq = seq,
                           .lease = config->lease,
                           .secret = config->secret};
}

/* A probe is as long as a block's packet, so that a path that cannot carry one is never chosen. */
static void write_probe(struct stream *stream, double now_s, uint8_t *packet) {
    struct header header = own_header(stream, PROBE, 0);
    header.cells = full_cells(stream);
    write_header(&header, packet);
    memset(packet + HEADER_BYTES, 0, stream_packet_bytes(stream) - HEADER_BYTES);
    stream->status.timer_s = now_s + fmin(MAX_PROBE_INTERVAL_S, 0.01 * ++stream->timeouts);
}

/* It is sent once. If it is lost, the switch lets go of the region after a time-out. */
static void write_release(struct stream *stream, uint8_t *packet) {
    struct header header = own_header(stream, RELEASE, 0);
    write_header(&header, packet);
    stream->status.holds_region = false;
}

static uint16_t announced_in(const struct header *header) {
    return header->exponent | (header->flags & FLAG_NONFINITE ? NONFINITE : 0);
}

static void announce(const struct stream *stream, const struct run *run, struct header *header) {
    uint32_t data_seq = header->seq + run->lead;
    if (data_seq >= run->data_end) {
        if (!run->offers_chain) header->flags = FLAG_UNCHAINED;
        if (!run->offers_chain || data_seq >= stream->following.end) return;
        run = &stream->following;
    }
    uint16_t exponent = run->feed.methods->exponent(run->feed.source, block_at(run, data_seq));
    header->exponent = exponent % NONFINITE;
    header->flags = exponent & NONFINITE ? FLAG_NONFINITE : 0;
}

/* The feed is asked anew for each sending: a block is untouched until its result is applied. */
static void write_contribution(struct stream *stream, struct record *record, double now_s,
                               uint8_t *packet) {
    struct header header = own_header(stream, CONTRIBUTION, record->seq);
    const struct run *run = run_of(stream, record->seq);
    uint64_t check = packet_salt(run->salt, record->exponent, record->seq) * stream->own_multiplier;
    if (!run->feed.raw) announce(stream, run, &header);
    record->announced = announced_in(&header);
    if (record->full && run->feed.shards)
        header.flags |= record->asks ? FLAG_SELECTIVE | FLAG_ASKS : FLAG_SELECTIVE;
    if (record->sends) {
        _Alignas(CACHE_LINE_BYTES) uint32_t scratch[MAX_WORDS];
        const uint32_t *words = run->feed.methods->words(
            run->feed.source, block_at(run, record->seq), record->exponent, scratch);
        check += write_words(words, stream->config.words, packet + HEADER_BYTES);
    } else if (record->is_long) {
        memset(packet + HEADER_BYTES, 0, stream_packet_bytes(stream) - HEADER_BYTES);
    }
    header.cells = record->is_long ? full_cells(stream) : 0;
    header.check = to_digits(check, stream->config.members);
    write_header(&header, packet);
    record->order = ++stream->sent_order[record->is_long];
    record->sent_s = now_s;
    stream->status.holds_region = true;
}

/* The result that announced the block which `seq` carries, if it carries one. */
static const struct header *announcement_of(const struct stream *stream, uint32_t seq) {
    const struct run *run = run_of(stream, seq);
    if (run->feed.raw || !carries_block(run, seq)) return NULL;
    return &record_of(stream, seq - run->lead)->result;
}

static uint32_t unsent(const struct stream *stream) {
    return run_of(stream, stream->next)->end - stream->next;
}

/* A short run's lead is less than the window, and no packet can go before its announcement. */
static uint32_t window_of(const struct stream *stream) {
    return stream->run.lead < stream->config.window ? stream->run.lead : stream->config.window;
}

/* A tensor that comes from a device may not yet have reached the run's first block. */
static uint64_t blocks_before(const struct run *run, uint64_t block) {
    return block > run->first_block ? block - run->first_block : 0;
}

/* The first packet that has to wait for the feed, to announce a block or to carry one. */
static uint64_t fed_until(const struct run *run) {
    uint64_t blocks = run->data_end - run->first_data_seq;
    uint64_t scanned = blocks_before(run, run->feed.methods->scanned(run->feed.source));
    uint64_t encoded = blocks_before(run, run->feed.methods->encoded(run->feed.source));
    uint64_t announcing = scanned < blocks ? run->first_data_seq + scanned - run->lead : UINT64_MAX;
    uint64_t carrying = encoded < blocks ? run->first_data_seq + encoded : UINT64_MAX;
    return announcing < carrying ? announcing : carrying;
}

/* What is unanswered, in full packets. */
static double load(const struct stream *stream, double header_only_per_full) {
    return stream->in_flight[true] + stream->in_flight[false] / header_only_per_full;
}

static bool may_send_next(const struct stream *stream) {
    if (!unsent(stream) || stream->next >= stream->status.frontier + window_of(stream) ||
        load(stream, ON_THE_WIRE) >= stream->congestion.cwnd ||
        load(stream, IN_THE_BUFFER) >= stream->max_buffered)
        return false;
    if (is_closing(&stream->run, stream->next)) return stream->status.frontier == stream->next;
    const struct header *announcement = announcement_of(stream, stream->next);
    return !announcement || !(announcement->flags & FLAG_NONFINITE);
}

/* Waits for room for a whole batch, as Nagle's algorithm does. Each small send would cost a system
 * call at every rank and at the switch. */
static bool should_delay_sending(const struct stream *stream) {
    uint32_t unanswered = stream->next - stream->status.frontier;
    double room = fmin(stream->congestion.cwnd - load(stream, ON_THE_WIRE),
                       window_of(stream) - unanswered);
    /* While a loss is repaired, new packets are what reveals the next. */
    bool repairing = record_of(stream, stream->status.frontier)->retransmitted;
    return unanswered >= 2 * BATCH && !repairing && room < fmin(BATCH, unsent(stream));
}

static void choose_role(const struct stream *stream, struct record *record) {
    const struct run *run = run_of(stream, record->seq);
    record->is_long = record->sends = record->full, record->asks = true, record->flow = record->full;
    if (!record->full || !run->feed.shards) return;
    struct owner owner = view_owner(run->feed.shards, block_at(run, record->seq));
    record->sends = owner.copies == (owner.member == stream->config.member);
    record->asks = !record->sends;
    record->is_long = record->sends || !stream->config.short_asks;
    record->flow = 2 + 2 * owner.member + owner.copies;
}

static struct record *record_next(struct stream *stream) {
    const struct header *announcement = announcement_of(stream, stream->next);
    uint16_t exponent = stream->run.feed.raw ? EXPONENT_UNSCALED
                        : announcement       ? announcement->exponent
                                             : EXPONENT_ZERO;
    struct record *record = record_of(stream, stream->next);
    /* The vote is fixed at the first sending, so that a retransmission cannot change it. */
    if (stream->next == chain_vote_seq(&stream->run))
        stream->run.offers_chain = stream->has_following;
    *record = (struct record){
        .seq = stream->next++, .exponent = exponent, .full = exponent != EXPONENT_ZERO};
    choose_role(stream, record);
    stream->in_flight[record->full]++;
    return record;
}

/* A packet is lost if later ones have overtaken it, or if it was sent before a time-out. */
static bool is_lost(struct stream *stream, const struct record *record) {
    if (record->held) return false;
    if (record->order + REORDERING <= stream->answered_order[record->flow]) {
        congestion_on_loss(&stream->congestion, record->seq, stream->next);
        return true;
    }
    if (stream->retransmits_due && record->sent_s < stream->timed_out_s) {
        stream->retransmits_due--;
        return true;
    }
    return false;
}

/* A time-out may mean a loss or only a slow peer. One retransmission finds out which. */
static void on_timeout(struct stream *stream, double now_s) {
    if (stream->unanswered_timeouts >= SILENT_TIMEOUTS &&
        now_s - stream->status.last_reply_s >= SILENCE_S) {
        stream->status.state = SILENT;
        return;
    }
    stream->unanswered_timeouts++;
    stream->timed_out_s = now_s;
    stream->retransmits_due = 1;
    stream->may_have_lost = true;
    stream->status.timer_s = now_s + retransmission_timeout_s(&stream->congestion, ++stream->timeouts);
}

static bool has_room(const struct batch *batch) {
    return batch->header_only.count < batch->header_only.capacity &&
           batch->full.count < batch->full.capacity;
}

static uint8_t *append_packet(struct batch *batch, const struct stream *stream, bool full) {
    struct packet_buffer *buffer = full ? &batch->full : &batch->header_only;
    return buffer->bytes + buffer->count++ * (full ? stream_packet_bytes(stream) : HEADER_BYTES);
}

static void retransmit_lost(struct stream *stream, double now_s, struct batch *batch) {
    for (uint32_t seq = stream->status.frontier; seq < stream->next && has_room(batch); seq++) {
        struct record *record = record_of(stream, seq);
        if (!is_lost(stream, record)) continue;
        record->retransmitted = true;
        stream->status.retransmits++;
        write_contribution(stream, record, now_s, append_packet(batch, stream, record->is_long));
    }
    stream->may_have_lost = !has_room(batch);
}

void stream_emit(struct stream *stream, double now_s, struct batch *batch) {
    struct stream_status *status = &stream->status;
    if (status->state != RUNNING && status->shares_region && status->holds_region)
        write_release(stream, append_packet(batch, stream, false));
    if (status->state == PROBING && now_s >= status->timer_s)
        write_probe(stream, now_s, append_packet(batch, stream, true));
    if (status->state == RUNNING && now_s >= status->timer_s) {
        if (load(stream, 1) > 0) on_timeout(stream, now_s);
        else status->timer_s = now_s + retransmission_timeout_s(&stream->congestion, 0);
    }
    if (status->state != RUNNING) return;
    if (stream->may_have_lost) retransmit_lost(stream, now_s, batch);
    uint64_t limit = fed_until(&stream->run);
    if (should_delay_sending(stream)) return;
    while (has_room(batch) && batch->full.count < BATCH && stream->next < limit &&
           may_send_next(stream)) {
        struct record *record = record_next(stream);
        write_contribution(stream, record, now_s, append_packet(batch, stream, record->is_long));
    }
}

/* Receiving */

static void apply_result(struct stream *stream, const struct record *record) {
    struct run *run = &stream->run;
    const struct feed *feed = &run->feed;
    if (carries_block(run, record->seq))
        feed->methods->deliver(feed->source, block_at(run, record->seq), record->exponent,
                               record->asks ? sum_of(stream, record->seq) : NULL);
    stream->status.provisional = feed->shards && !is_closing(run, record->seq);
    if (is_closing(run, record->seq)) stream->status.next_block = block_at(run, run->data_end);
    else if (!feed->shards && carries_block(run, record->seq)) stream->status.next_block++;
    /* The stream will stop short of a block that is not finite, so the feed need not encode it. */
    if (!feed->raw && record->seq + run->lead < run->data_end)
        feed->methods->agree(
            feed->source, block_at(run, record->seq + run->lead),
            record->result.flags & FLAG_NONFINITE ? EXPONENT_ZERO : record->result.exponent);
    if (record->seq == chain_vote_seq(run))
        run->chains = run->offers_chain && !(record->result.flags & FLAG_UNCHAINED);
    if (record->seq + 1 == run->end && run->chains) {
        *run = stream->following;
        stream->has_following = false;
        stream->status.runs++;
        stream->status.next_block = 0;
    }
}

/* The wait for a run's first result is left out, since it is mostly for the last member to begin. */
static void meter_results(struct stream *stream, uint32_t from, double now_s) {
    const struct run *run = &stream->run;
    struct stream_status *status = &stream->status;
    uint32_t blocks = run->data_end - run->first_data_seq;
    bool is_long = blocks >= METERED_BLOCKS || blocks >= 2 * stream->config.window;
    if (!is_long || run->feed.raw || from + run->lead <= run->first_data_seq) return;
    uint32_t summed = status->frontier > run->first_data_seq ? status->frontier - from : 0;
    throughput_note(&status->throughput, summed, now_s - status->progress_s,
                    fmin(status->min_round_trip_s, MAX_RTO_S));
}

static void apply_held_results(struct stream *stream, double now_s) {
    struct stream_status *status = &stream->status;
    uint32_t from = status->frontier;
    for (; status->frontier < stream->next; status->frontier++) {
        const struct record *record = record_of(stream, status->frontier);
        if (!record->held) break;
        apply_result(stream, record);
    }
    stream->may_have_lost |= status->frontier == from;
    if (status->frontier == from) return;
    meter_results(stream, from, now_s);
    status->progress_s = now_s;
    if (status->state != RUNNING || status->frontier < stream->next) return;
    const struct header *announcement = announcement_of(stream, stream->next);
    if (!unsent(stream)) status->state = IDLE;
    else if (announcement && announcement->flags & FLAG_NONFINITE) status->state = MET_NONFINITE;
}

static void update_timers(struct stream *stream, const struct record *record, double now_s) {
    stream->in_flight[record->full]--;
    stream->timeouts = 0;
    stream->status.timer_s = now_s + retransmission_timeout_s(&stream->congestion, 0);
    if (record->retransmitted) {
        /* Nobody can tell which sending this answers. If its neighbours are lost too, repair
         * them at a doubling rate; if they are only late, the first to come puts a stop to it. */
        if (record->sent_s >= stream->timed_out_s) stream->retransmits_due += 2;
        stream->may_have_lost = true;
        return;
    }
    stream->retransmits_due = 0;
    if (record->order > stream->answered_order[record->flow])
        stream->answered_order[record->flow] = record->order;
    if (!record->full) return;
    double round_trip_s = now_s - record->sent_s;
    congestion_on_result(&stream->congestion, round_trip_s);
    struct stream_status *status = &stream->status;
    if (round_trip_s < status->min_round_trip_s) status->min_round_trip_s = round_trip_s;
    if (round_trip_s < MAX_RTO_S) { /* or else a peer was paused */
        status->round_trip_total_s += round_trip_s;
        status->round_trips++;
    }
}

/* Keeps the result's words, and returns whether they are the sum of every member's, once each. */
static bool read_sum(struct stream *stream, const struct record *record, const struct header *header,
                     const uint8_t *packet) {
    if (header->cells != (record->full ? full_cells(stream) : 0)) return false;
    uint64_t salt = packet_salt(run_of(stream, record->seq)->salt, record->exponent, record->seq);
    uint64_t check = salt * stream->all_multipliers;
    check += read_words(packet + HEADER_BYTES, (size_t)header->cells * CELL_BYTES / 4,
                        sum_of(stream, record->seq));
    return digits_add_up(header->check, check, stream->config.members);
}

static void take_result(struct stream *stream, const struct header *header, const uint8_t *packet,
                        double now_s) {
    struct record *record = record_of(stream, header->seq);
    if (header->seq < stream->status.frontier || header->seq >= stream->next || record->held)
        return;
    stream->status.last_reply_s = now_s;
    stream->unanswered_timeouts = 0;
    /* A switch that has lost its registers may have forgotten who asked, and sent a header alone. */
    bool is_trimmed = record->asks && record->full && header->flags & FLAG_SELECTIVE && !header->cells;
    /* The check word does not cover the announcement, and too small an exponent would clip values. */
    bool covers_own = merge_exponents(announced_in(header), record->announced) == announced_in(header);
    /* A result that this member did not ask for is checked by one that did, before the run closes. */
    if (header->exponent > EXPONENT_MAX || !covers_own ||
        (record->asks && !read_sum(stream, record, header, packet))) {
        stream->status.failed_checks += !is_trimmed;
        if (++record->failed_checks >= FAILED_CHECKS) stream->status.state = DAMAGED;
        return;
    }
    record->held = true;
    record->result = *header;
    if (!record->asks) record->result.cells = 0;
    update_timers(stream, record, now_s);
    apply_held_results(stream, now_s);
}

static void take_busy(struct stream *stream, const struct header *header, double now_s) {
    struct stream_status *status = &stream->status;
    if (status->state == PROBING) status->timer_s = fmin(status->timer_s, now_s + BUSY_PROBE_INTERVAL_S);
    /* An answer to a probe, or to a packet of an earlier run, says nothing of this run. */
    if (status->state == RUNNING && header->seq >= status->frontier && header->seq < stream->next)
        status->state = TURNED_AWAY;
}

void stream_receive(struct stream *stream, const uint8_t *packet, size_t size, double now_s) {
    struct stream_status *status = &stream->status;
    struct header header;
    if (!read_header(packet, size, &header) || header.lease != stream->config.lease ||
        header.secret != stream->config.secret || header.kind < RESULT || header.kind > BUSY) {
        status->bad_packets++;
        return;
    }
    status->shares_region |= header.flags & FLAG_SHARED;
    if (header.kind == REFUSAL) {
        if (status->state <= RUNNING) status->state = REFUSED;
    } else if (header.kind == BUSY) {
        take_busy(stream, &header, now_s);
    } else if (header.kind == ECHO) {
        if (status->state == PROBING) stream_restart(stream, IDLE, status->frontier);
    } else if (status->state == RUNNING && header.kind == RESULT) {
        take_result(stream, &header, packet, now_s);
    } else if (status->state == RUNNING && header.seq == status->frontier) {
        stream->status.last_reply_s = now_s;
        stream->unanswered_timeouts = 0;
    }
}

size_t stream_copy_result(const struct stream *stream, uint32_t seq, uint8_t *packet) {
    const struct record *record = record_of(stream, seq);
    if (record->seq != seq || !record->held) return 0;
    size_t payload_bytes = (size_t)record->result.cells * CELL_BYTES;
    struct header header = record->result;
    header.secret = 0;
    write_header(&header, packet);
    write_words(sum_of(stream, seq), payload_bytes / 4, packet + HEADER_BYTES);
    return HEADER_BYTES + payload_bytes;
}

void stream_apply_replay(struct stream *stream, const uint8_t *packet, size_t size, uint32_t limit,
                         double now_s) {
    struct header header;
    if (limit < stream->next) stream->next = limit;
    if (read_header(packet, size, &header) && header.lease == stream->config.lease)
        take_result(stream, &header, packet, now_s);
}
