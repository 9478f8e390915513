/* Frames on a link's lanes. */
#include "link/tcp/state.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>

static tcp_socket *lane(tcp_link *link, int index) { return &link->sockets[1 + index]; }

static int lane_after(const tcp_link *link, int index, size_t length) {
  return length >= LARGE_FRAME_BYTES ? (index + 1) % link->network->options.sockets : index;
}

/* A lane's end proves nothing: the notice socket tells whether the peer has gone. */
static void end_lanes(tcp_link *link, bool broken) {
  link->lanes_ended = true;
  if (broken)
    notices_say_broken(link);
}

static void give_up(tcp_link *link, const char *why) {
  notices_say_broken(link);
  link->abandoned = true;
  link_break(link, "%s", why);
}

static void finish_sending(tcp_link *link) {
  slot_give(link->network, link->out.bytes, TCP_SLOT_BYTES);
  link->out = (byte_queue){0};
  link->base.dispatched = link->base.committed;
  link->out_lane = lane_after(link, link->out_lane, link->out_length);
  link_update(link);
}

/* Gives the bytes that are dealt with. What a broken lane refuses is lost, and the link will close. */
static size_t write_some(tcp_link *link, struct iovec *parts, size_t count, size_t total) {
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
  ssize_t sent = sendmsg(lane(link, link->out_lane)->descriptor, &message, MSG_NOSIGNAL);
  if (sent >= 0 || errno == EAGAIN || errno == EINTR)
    return sent > 0 ? (size_t)sent : 0;
  notices_say_broken(link);
  return total;
}

static bool push(tcp_link *link) {
  if (link->base.dispatched == link->base.committed)
    return true;
  struct iovec rest = {link->out.bytes + link->out.begin, link->out.end - link->out.begin};
  link->out.begin += write_some(link, &rest, 1, rest.iov_len);
  if (link->out.begin == link->out.end)
    finish_sending(link);
  else
    link_update(link);
  return link->base.dispatched == link->base.committed;
}

void *frames_reserve(link_end *base, size_t length, const arrival *reusable) {
  (void)length, (void)reusable;
  tcp_link *link = tcp_of(base);
  if (link->phase != PHASE_CONNECTED || link->abandoned || !push(link))
    return NULL;
  if (!link->out.bytes && !(link->out.bytes = slot_take(link->network, TCP_SLOT_BYTES))) {
    link_run_short(link);
    return NULL;
  }
  return link->out.bytes + sizeof(frame_head);
}

static void begin_sending(tcp_link *link, const frame *frame, size_t length) {
  frame_head head;
  memset(&head, 0, sizeof head);
  head.frame.channel = frame->channel;
  head.frame.count = frame->count;
  head.frame.check = frame->check;
  head.frame.kind = frame->kind;
  head.frame.credits = frame->credits;
  head.frame.dtype = frame->dtype;
  head.length = length;
  memcpy(link->out.bytes, &head, sizeof head);
  link->out.end = sizeof head + length;
  link->out_length = length;
  link->base.committed++;
}

void frames_commit(link_end *base, const frame *frame, size_t length, arrival *reusable) {
  (void)reusable;
  begin_sending(tcp_of(base), frame, length);
  push(tcp_of(base));
}

void frames_send(link_end *base, const frame *frame, const void *payload, size_t length) {
  tcp_link *link = tcp_of(base);
  byte_queue *out = &link->out;
  begin_sending(link, frame, length);
  struct iovec parts[] = {{out->bytes, sizeof(frame_head)}, {(void *)payload, length}};
  out->begin = write_some(link, parts, 2, out->end);
  if (out->begin == out->end) {
    finish_sending(link);
    return;
  }
  size_t sent = out->begin > sizeof(frame_head) ? out->begin - sizeof(frame_head) : 0;
  if (length > sent)
    memcpy(out->bytes + sizeof(frame_head) + sent, (const char *)payload + sent, length - sent);
  link_update(link);
}

/* Reads into target, which may be empty, and then ahead. Gives the bytes that went to target, or -1 if none came. */
static ssize_t read_some(tcp_link *link, tcp_socket *socket, char *target, size_t length) {
  if (link->lanes_ended || !(socket->readable || link->network->reads_blindly || link->base.restless))
    return -1;
  memmove(socket->ahead, socket->ahead + socket->begin, socket->end - socket->begin);
  socket->end -= socket->begin;
  socket->begin = 0;
  /* Behind a large frame comes another, whose payload should not be read twice. */
  size_t room = length >= LARGE_FRAME_BYTES ? sizeof(frame_head) : READ_AHEAD_BYTES - socket->end;
  struct iovec parts[] = {{target, length}, {socket->ahead + socket->end, room}};
  ssize_t got = length ? recvmsg(socket->descriptor, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0)
                       : recv(socket->descriptor, parts[1].iov_base, room, 0);
  if (got <= 0) {
    if (got < 0 && errno == EAGAIN)
      socket->readable = false;
    else if (got == 0 || errno != EINTR)
      end_lanes(link, got < 0);
    return -1;
  }
  socket->end += (size_t)got > length ? (size_t)got - length : 0;
  return (size_t)got < length ? got : (ssize_t)length;
}

static bool is_aimed_at(const frame_head *aim, const frame_head *head) {
  return aim->frame.channel == head->frame.channel && aim->frame.kind == head->frame.kind &&
         aim->frame.count == head->frame.count && aim->frame.check == head->frame.check && aim->length == head->length;
}

static bool begin_receiving(tcp_link *link, tcp_socket *socket) {
  while (socket->end - socket->begin < sizeof(frame_head))
    if (read_some(link, socket, NULL, 0) < 0)
      return false;
  memcpy(&link->in_head, socket->ahead + socket->begin, sizeof(frame_head));
  socket->begin += sizeof(frame_head);
  if (link->in_head.length > TCP_SLOT_BYTES) {
    give_up(link, "it sent a frame that is longer than the protocol allows");
    return false;
  }
  link->in_slot = link->in_head.length > LINK_INLINE_BYTES;
  link->in_target = link->in_bytes;
  if (link->aim_target && is_aimed_at(&link->aim, &link->in_head)) {
    link->in_slot = false;
    link->in_target = link->aim_target;
    link->aim_target = NULL;
  } else if (link->in_slot && !(link->in_target = slot_take(link->network, link->in_head.length))) {
    link_run_short(link);
    return false;
  }
  link->in_done = 0;
  return link->in_frame = true;
}

/* Without a target, the payload is dropped. */
static bool receive_payload(tcp_link *link, tcp_socket *socket) {
  while (link->in_done < link->in_head.length) {
    size_t wanted = link->in_head.length - link->in_done, ahead = socket->end - socket->begin;
    char *target = link->in_target ? link->in_target + link->in_done : NULL;
    ssize_t got = (ssize_t)(ahead < wanted ? ahead : wanted);
    if (ahead == 0)
      got = read_some(link, socket, target, target ? wanted : 0);
    else if (target)
      memcpy(target, socket->ahead + socket->begin, (size_t)got);
    if (got < 0)
      return false;
    socket->begin += ahead ? (size_t)got : 0;
    link->in_done += (size_t)got;
  }
  return true;
}

bool frames_receive(link_end *base, arrival *arrival) {
  tcp_link *link = tcp_of(base);
  if (link->phase != PHASE_CONNECTED || link->abandoned)
    return false;
  push(link);
  do {
    tcp_socket *socket = lane(link, link->in_lane);
    if ((!link->in_frame && !begin_receiving(link, socket)) || !receive_payload(link, socket))
      return false;
    link->in_frame = false;
    link->in_lane = lane_after(link, link->in_lane, link->in_head.length);
    link->received++;
  } while (!link->in_target);
  arrival->frame = link->in_head.frame;
  arrival->length = (uint32_t)link->in_head.length;
  arrival->carriage = link->in_slot ? CARRIED_SLOT : CARRIED_INLINE;
  arrival->data =
      link->in_target == link->in_bytes ? memcpy(arrival->bytes, link->in_bytes, LINK_INLINE_BYTES) : link->in_target;
  /* The engine may point data elsewhere before it releases the slot. */
  if (link->in_slot)
    memcpy(arrival->bytes, &link->in_target, sizeof link->in_target);
  return true;
}

void frames_release(link_end *base, arrival *arrival) {
  char *slot;
  memcpy(&slot, arrival->bytes, sizeof slot);
  slot_give(tcp_of(base)->network, slot, arrival->length);
}

void frames_aim(link_end *base, const frame *frame, void *target, size_t length) {
  tcp_link *link = tcp_of(base);
  frame_head aim = {*frame, length};
  if (!target) {
    if (link->aim.frame.channel == frame->channel)
      link->aim_target = NULL;
    if (link->in_frame && !link->in_slot && link->in_target != link->in_bytes &&
        link->in_head.frame.channel == frame->channel)
      link->in_target = NULL;
  } else if (!link->in_frame || !is_aimed_at(&aim, &link->in_head)) {
    link->aim = aim;
    link->aim_target = target;
  } else if (link->in_slot) {
    memcpy(target, link->in_target, link->in_done);
    slot_give(link->network, link->in_target, length);
    link->in_slot = false;
    link->in_target = target;
  }
}

void frames_discard(tcp_link *link) {
  if (link->in_frame && link->in_slot)
    slot_give(link->network, link->in_target, link->in_head.length);
  link->in_frame = false;
  slot_give(link->network, link->out.bytes, TCP_SLOT_BYTES);
  link->out = (byte_queue){0};
  link->base.committed = link->base.dispatched;
}
