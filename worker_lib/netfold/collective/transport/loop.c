/* Moves a rank's bytes until Python has something to decide: the stream's packets, the ring's
 * frames and the host's tasks, all on one thread. */
#define _GNU_SOURCE
#include <errno.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "protocol/ring.h"
#include "transport/clock.h"
#include "transport/udp.h"

/* Python fills this in. A part that has nothing to do is NULL. */
struct loop {
    struct stream *stream;
    struct udp *udp;
    struct ring *ring;
    struct host *host;
    const int *doorbells; /* an eventfd for each seat, if the host is shared */
    int seat;
    int from_previous, to_next; /* the ring's connections */
    int interrupt;              /* the loop returns when this is readable */
};

enum { INTERRUPT, SWITCH, PREVIOUS, NEXT, DOORBELL, DESCRIPTORS };

/* The loop returns when any of this changes. */
struct news {
    uint64_t stream_state, runs, alerts, ring_state, published, misled;
};

static struct news news_of(const struct loop *loop) {
    struct news news = {0};
    if (loop->stream) {
        news.stream_state = stream_status(loop->stream)->state;
        news.runs = stream_status(loop->stream)->runs;
        news.alerts = stream_status(loop->stream)->throughput.alerts;
    }
    if (loop->ring) news.ring_state = ring_status(loop->ring)->state;
    if (loop->doorbells) {
        news.published = host_published(loop->host);
        news.misled = host_status(loop->host)->misled;
    }
    return news;
}

EXPORT void ring_doorbells(struct host *host, const int *doorbells) {
    for (uint64_t *seats = &host_status(host)->to_wake; *seats; *seats &= *seats - 1) {
        uint32_t seat = (uint32_t)__builtin_ctzll(*seats);
        if (host_should_wake(host, seat)) eventfd_write(doorbells[seat], 1);
    }
}

/* Each returns whether the socket has done all that it can for now. */

static bool receive_frames(const struct loop *loop) {
    struct iovec room;
    while (ring_incoming(loop->ring, &room)) {
        ssize_t count = recv(loop->from_previous, room.iov_base, room.iov_len, MSG_DONTWAIT);
        if (count > 0) ring_received(loop->ring, (size_t)count);
        else if (count == 0 || errno != EAGAIN) ring_stop(loop->ring, RING_LOST_PREVIOUS);
        if (count < (ssize_t)room.iov_len) return true;
    }
    return false;
}

static bool send_frames(const struct loop *loop) {
    struct iovec parts[2];
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    for (size_t size; (size = ring_outgoing(loop->ring, parts));) {
        ssize_t count = sendmsg(loop->to_next, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count > 0) ring_sent(loop->ring, (size_t)count);
        else if (errno != EAGAIN) ring_stop(loop->ring, RING_LOST_NEXT);
        if (count < (ssize_t)size) return true;
    }
    return false;
}

/* Does what needs no waiting, and returns whether there may be more. */
static bool move(const struct loop *loop, struct pollfd *watched) {
    bool more = false;
    if (watched[DOORBELL].revents) {
        eventfd_read(watched[DOORBELL].fd, &(eventfd_t){0});
        host_awake(loop->host);
    }
    if (loop->stream) {
        if (watched[SWITCH].revents) udp_receive(loop->udp, loop->stream);
        more = udp_send(loop->udp, loop->stream);
    }
    if (loop->ring) {
        ring_advance(loop->ring);
        if (watched[NEXT].fd < 0 || watched[NEXT].revents)
            watched[NEXT].fd = send_frames(loop) ? loop->to_next : -1;
        if (watched[PREVIOUS].fd < 0 || watched[PREVIOUS].revents)
            watched[PREVIOUS].fd = receive_frames(loop) ? loop->from_previous : -1;
        if (watched[NEXT].fd < 0) watched[NEXT].fd = send_frames(loop) ? loop->to_next : -1;
        more |= watched[PREVIOUS].fd < 0 && ring_incoming(loop->ring, &(struct iovec){0});
    }
    if (loop->doorbells) ring_doorbells(loop->host, loop->doorbells);
    if (loop->host) more |= host_work(loop->host);
    if (loop->doorbells) ring_doorbells(loop->host, loop->doorbells);
    return more;
}

static struct timespec time_until(double until_s) {
    double wait_s = fmax(0, until_s - now_s());
    return (struct timespec){(time_t)wait_s, (long)((wait_s - floor(wait_s)) * 1e9)};
}

/* Returns true if `interrupt` is readable, and false on news or at `until_s`. `published` is the
 * host's count as Python last saw it. */
EXPORT bool loop_run(const struct loop *loop, uint64_t published, double until_s) {
    struct news before = news_of(loop);
    before.published = loop->doorbells ? published : 0;
    bool was_held_up = loop->doorbells && host_status(loop->host)->waiting;
    struct pollfd watched[DESCRIPTORS] = {
        [INTERRUPT] = {loop->interrupt, POLLIN, 0},
        /* It is read first, or a time-out could blame the switch for this rank's own absence. */
        [SWITCH] = {loop->stream ? udp_descriptor(loop->udp) : -1, POLLIN, POLLIN},
        [PREVIOUS] = {-1, POLLIN, 0},
        [NEXT] = {-1, POLLOUT, 0},
        [DOORBELL] = {loop->doorbells ? loop->doorbells[loop->seat] : -1, POLLIN, 0},
    };
    while (true) {
        bool more = move(loop, watched);
        struct news news = news_of(loop);
        if (memcmp(&news, &before, sizeof news)) return false;
        if (was_held_up && !host_status(loop->host)->waiting) return false;
        double timer_s = loop->stream ? stream_status(loop->stream)->timer_s : INFINITY;
        struct timespec wait = more ? (struct timespec){0} : time_until(fmin(timer_s, until_s));
        if (ppoll(watched, DESCRIPTORS, &wait, NULL) < 0 || watched[INTERRUPT].revents) return true;
        if (now_s() >= until_s) return false;
    }
}
