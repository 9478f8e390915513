/* The checker's second pass: runs one tile of all ranks' plans, on symbols, over links with the fewest credits allowed.
 */
#include "check_symbol.h"

#include <limits.h>
#include <stdlib.h>

enum { CREDITS = 2, IN_FLIGHT = INT_MAX };

typedef struct tile {
  symbol data;
  int receiver;
  int sent_in, received_in; /* steps of the two ranks; IN_FLIGHT until it is received */
  struct tile *earlier;     /* on the same link */
  struct tile *next_loan;   /* of the same block */
} tile;

/* A block or a scratch tile. */
typedef struct cell {
  symbol data;
  int written_in; /* the last step that changed it; in an input, that changed the output which overlays it in place */
  tile *loans;
} cell;

typedef struct rank_state {
  cell *cells[PLACE_PEER];
  int step;
  int ready_operands; /* of that step; only this rank can make one unready again */
  bool queued;
} rank_state;

typedef struct run {
  const job *job;
  rank_state *ranks;
  tile **newest; /* for each link */
  tile *tiles;
  size_t tiles_sent, tiles_received;
  int *queue; /* ranks that may be able to move */
  int queue_length;
  symbol *sources;
} run;

static tile **newest_tile(const run *run, int sender, int receiver) {
  return &run->newest[(size_t)sender * run->job->size + receiver];
}

static int tiles_in_flight(const run *run, int sender, int receiver) {
  int count = 0;
  for (const tile *tile = *newest_tile(run, sender, receiver); tile && tile->received_in == IN_FLIGHT;
       tile = tile->earlier)
    count++;
  return count;
}

/* The link must have one. */
static tile *oldest_in_flight(const run *run, int sender, int receiver) {
  tile *tile = *newest_tile(run, sender, receiver);
  while (tile->earlier && tile->earlier->received_in == IN_FLIGHT)
    tile = tile->earlier;
  return tile;
}

static cell *cell_of(const run *run, int rank, operand operand) {
  return &run->ranks[rank].cells[operand.place][operand.index];
}

/* The input block that is the same memory as an output block in place, or NULL. */
static cell *overlaid_input(const run *run, int rank, int block) {
  const collective_traits *traits = &collectives[run->job->collective];
  if (block_count(run->job, rank, PLACE_INPUT) == 0)
    return NULL;
  if (traits->input == traits->output)
    return cell_of(run, rank, input_block(block));
  if (traits->output == SHAPE_OWN_BLOCK)
    return cell_of(run, rank, input_block(rank));
  return block == rank ? cell_of(run, rank, input_block(0)) : NULL;
}

static void wake(run *run, int rank) {
  if (!run->ranks[rank].queued)
    run->queue[run->queue_length++] = rank;
  run->ranks[rank].queued = true;
}

static bool read_source(run *run, position at, operand source, int64_t length, symbol *data) {
  const job *job = run->job;
  if (source.place == PLACE_PEER) {
    tile *tile = oldest_in_flight(run, source.index, at.rank);
    tile->received_in = at.step;
    run->tiles_received++;
    wake(run, source.index);
    *data = tile->data;
    if (data->length == length)
      return true;
    fault(job, at, "disagrees with rank %d on the extent of a tile", source.index);
    print_step(job->report, job->plans[source.index], tile->sent_in);
    return false;
  }
  const cell *cell = cell_of(run, at.rank, source);
  *data = cell->data;
  if (data->stage == STAGE_UNWRITTEN)
    return fault(job, at, "reads %s before it is written", name_operand(source).text);
  if (data->length != length)
    return fault(job, at, "reads %s, which step %d wrote with another extent", name_operand(source).text,
                 cell->written_in);
  if (source.place == PLACE_INPUT && cell->written_in != NO_STEP)
    return fault(job, at, "reads %s, which step %d has overwritten in place", name_operand(source).text,
                 cell->written_in);
  return true;
}

/* A tile of another length is no proof that the borrower has read, since it may drop out while the loan stays. */
static bool loan_has_ended(const run *run, int lender, const tile *loan, int64_t written_length) {
  for (const tile *reply = *newest_tile(run, loan->receiver, lender); reply && reply->sent_in >= loan->received_in;
       reply = reply->earlier)
    if (reply->received_in != IN_FLIGHT &&
        (reply->data.length == loan->data.length || reply->data.length == written_length))
      return true;
  return false;
}

static bool change_cell(const run *run, position at, cell *cell, int64_t length) {
  for (; cell->loans; cell->loans = cell->loans->next_loan)
    if (!loan_has_ended(run, at.rank, cell->loans, length))
      return fault(run->job, at, "overwrites what step %d has lent, while rank %d may still read it",
                   cell->loans->sent_in, cell->loans->receiver);
  cell->written_in = at.step;
  return true;
}

static bool write_local(const run *run, position at, operand destination, symbol data) {
  cell *input = destination.place == PLACE_OUTPUT ? overlaid_input(run, at.rank, destination.index) : NULL;
  cell *cell = cell_of(run, at.rank, destination);
  cell->data = data;
  /* In place, a block that is copied onto itself stays as it is. */
  return change_cell(run, at, cell, data.length) &&
         (!input || same_symbol(input->data, data) || change_cell(run, at, input, data.length));
}

/* lent is the block in which the receiver may read the data, or NULL. */
static void send_tile(run *run, position at, int receiver, symbol data, cell *lent) {
  tile **newest = newest_tile(run, at.rank, receiver);
  tile *sent = &run->tiles[run->tiles_sent++];
  *sent = (tile){data, receiver, at.step, IN_FLIGHT, *newest, lent ? lent->loans : NULL};
  *newest = sent;
  if (lent)
    lent->loans = sent;
  wake(run, receiver);
}

static bool run_step(run *run, position at) {
  const plan *plan = run->job->plans[at.rank];
  const step *step = &plan->steps[at.step];
  const operand *sources = step_sources(plan, step);
  const operand *destinations = step_destinations(plan, step);
  int64_t length = block_length(run->job, at.rank, step->extent);
  for (int i = 0; i < step->source_count; i++)
    if (!read_source(run, at, sources[i], length, &run->sources[i]))
      return false;
  if (!apply_step(run->job, at, run->sources))
    return false;
  cell *lent = NULL;
  if (step->flags & STEP_MAY_LEND)
    lent = cell_of(run, at.rank, destinations->place == PLACE_OUTPUT ? *destinations : *sources);
  for (int i = 0; i < step->destination_count; i++)
    if (destinations[i].place == PLACE_PEER)
      send_tile(run, at, destinations[i].index, *run->sources, lent);
    else if (!write_local(run, at, destinations[i], *run->sources))
      return false;
  return true;
}

/* The first peer that the rank's current step waits for, or NULL if it can run. */
static const operand *awaited_peer(const run *run, int rank) {
  rank_state *state = &run->ranks[rank];
  const plan *plan = run->job->plans[rank];
  const step *step = &plan->steps[state->step];
  for (; state->ready_operands < step->source_count + step->destination_count; state->ready_operands++) {
    const operand *peer = step_sources(plan, step) + state->ready_operands;
    bool is_source = state->ready_operands < step->source_count;
    if (peer->place == PLACE_PEER &&
        (is_source ? tiles_in_flight(run, peer->index, rank) == 0 : tiles_in_flight(run, rank, peer->index) == CREDITS))
      return peer;
  }
  return NULL;
}

static bool is_running(const run *run, int rank) { return run->ranks[rank].step < run->job->plans[rank]->step_count; }

static bool run_until_still(run *run) {
  while (run->queue_length > 0) {
    int rank = run->queue[--run->queue_length];
    rank_state *state = &run->ranks[rank];
    state->queued = false;
    for (; is_running(run, rank) && !awaited_peer(run, rank); state->step++, state->ready_operands = 0)
      if (!run_step(run, (position){rank, state->step}))
        return false;
  }
  return true;
}

static bool check_all_ended(const run *run) {
  const job *job = run->job;
  for (int rank = 0; rank < job->size; rank++) {
    if (!is_running(run, rank))
      continue;
    position at = {rank, run->ranks[rank].step};
    const operand *peer = awaited_peer(run, rank);
    bool is_source = run->ranks[rank].ready_operands < job->plans[rank]->steps[at.step].source_count;
    fault(job, at, "waits for ever for %s rank %d, which %s", is_source ? "a tile from" : "a credit from", peer->index,
          is_running(run, peer->index) ? "waits too" : "has ended");
    if (is_running(run, peer->index))
      print_step(job->report, job->plans[peer->index], run->ranks[peer->index].step);
    return false;
  }
  return true;
}

static bool check_links_are_empty(const run *run) {
  for (int sender = 0; run->tiles_received < run->tiles_sent && sender < run->job->size; sender++)
    for (int receiver = 0; receiver < run->job->size; receiver++)
      if (tiles_in_flight(run, sender, receiver) > 0)
        return fault(run->job, (position){sender, oldest_in_flight(run, sender, receiver)->sent_in},
                     "sends a tile that rank %d never receives", receiver);
  return true;
}

static bool check_outputs(const run *run) {
  for (int rank = 0; rank < run->job->size; rank++)
    for (int block = 0; block < block_count(run->job, rank, PLACE_OUTPUT); block++) {
      const cell *output = cell_of(run, rank, output_block(block));
      if (!check_output(run->job, (position){rank, output->written_in}, block, output->data))
        return false;
    }
  return true;
}

static void start_rank(run *run, int rank) {
  const job *job = run->job;
  /* A broadcast has only one buffer, so the root's output starts as its input. */
  bool output_is_input = job->collective == COLLECTIVE_BROADCAST && rank == job->root;
  for (place place = PLACE_INPUT; place < PLACE_PEER; place++) {
    int count = place == PLACE_SCRATCH ? job->plans[rank]->scratch_tiles : block_count(job, rank, place);
    cell *cells = run->ranks[rank].cells[place] = allocate(count, sizeof(cell));
    for (int index = 0; index < count; index++) {
      cells[index].written_in = NO_STEP;
      if (place == PLACE_INPUT || (place == PLACE_OUTPUT && output_is_input))
        cells[index].data = input_symbol(job, rank, index);
    }
  }
  wake(run, rank);
}

bool check_run(const job *job) {
  size_t size = job->size;
  size_t operands = 0;
  for (int rank = 0; rank < job->size; rank++)
    operands += job->plans[rank]->operand_count;
  run run = {.job = job,
             .ranks = allocate(size, sizeof(rank_state)),
             .newest = allocate(size * size, sizeof(tile *)),
             .tiles = allocate(operands, sizeof(tile)),
             .queue = allocate(size, sizeof(int)),
             .sources = allocate(operands, sizeof(symbol))};
  for (int rank = job->size - 1; rank >= 0; rank--)
    start_rank(&run, rank);
  bool right = run_until_still(&run) && check_all_ended(&run) && check_links_are_empty(&run) && check_outputs(&run);
  for (int rank = 0; rank < job->size; rank++)
    for (place place = PLACE_INPUT; place < PLACE_PEER; place++)
      free(run.ranks[rank].cells[place]);
  free(run.ranks);
  free(run.newest);
  free(run.tiles);
  free(run.queue);
  free(run.sources);
  return right;
}
