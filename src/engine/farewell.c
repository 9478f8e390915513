/* Leaving a group opens no link. The last words are kept instead, for members that turn up later. A member that comes
 * after they have been forgotten finds this rank absent when its call times out. */
#include "engine/notice.h"

#include <stdlib.h>

typedef struct farewell {
  uint64_t team;
  size_t revocation_at; /* in notices, behind the report; 0 if the group had not failed */
  _Alignas(8) char notices[];
} farewell;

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
  farewell **place = &team->engine->farewells[team->engine->farewell_count++ % FAREWELLS];
  free(*place);
  *place = kept;
}

void farewell_say(engine *engine, channel *channel) {
  for (size_t i = 0; i < FAREWELLS && engine->farewells[i]; i++) {
    const farewell *kept = engine->farewells[i];
    if (kept->team != channel->key)
      continue;
    channel->closed = true;
    if (kept->revocation_at)
      notice_send(engine, channel->peer, (const notice_head *)(kept->notices + kept->revocation_at));
    notice_send(engine, channel->peer, (const notice_head *)kept->notices);
  }
}
