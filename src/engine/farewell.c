/* Leaving a group opens no link. The last words are kept instead, for members that turn up later. */
#include "engine/notice.h"

#include <search.h>
#include <stdlib.h>

typedef struct farewell {
  uint64_t team;
  size_t revocation_at; /* in notices, behind the report; 0 if the group had not failed */
  _Alignas(8) char notices[];
} farewell;

static int compare(const void *left, const void *right) {
  uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
  return (a > b) - (a < b);
}

/* Without the memory, a member that turns up finds this rank absent when its call times out. */
void farewell_keep(const team *team) {
  report report;
  revocation_buffer revocation;
  report_write(team, team->id, REPORT_LEAVING, 1, &report);
  revocation.notice.head.length = 0;
  if (team->status)
    revocation_write(team, &revocation);
  farewell *kept = malloc(sizeof *kept + report.head.length + revocation.notice.head.length);
  if (!kept)
    return;
  *kept = (farewell){team->id, team->status ? report.head.length : 0};
  memcpy(kept->notices, &report, report.head.length);
  memcpy(kept->notices + report.head.length, &revocation, revocation.notice.head.length);
  if (!tsearch(kept, &team->engine->farewells, compare))
    free(kept);
}

void farewell_say(engine *engine, channel *channel) {
  farewell **found = tfind(&channel->key, &engine->farewells, compare);
  if (!found)
    return;
  channel->closed = true;
  if ((*found)->revocation_at)
    notice_send(engine, channel->peer, (const notice_head *)((*found)->notices + (*found)->revocation_at));
  notice_send(engine, channel->peer, (const notice_head *)(*found)->notices);
}
