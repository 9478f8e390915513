/* The algebra of symbols: which reductions follow the promised tree, and what each collective must leave behind. */
#include "check_symbol.h"

typedef struct symbol_name {
  char text[64];
} symbol_name;

static symbol_name name_symbol(symbol symbol) {
  static const char *const stages[] = {
      [STAGE_INPUT] = "the input", [STAGE_PARTIAL] = "the partial result", [STAGE_FINISHED] = "the finished result"};
  symbol_name name = {"nothing"};
  if (symbol.stage == STAGE_UNWRITTEN)
    return name;
  if (symbol.first == symbol.last)
    snprintf(name.text, sizeof name.text, "%s of rank %d", stages[symbol.stage], symbol.first);
  else
    snprintf(name.text, sizeof name.text, "%s of ranks %d to %d", stages[symbol.stage], symbol.first, symbol.last);
  return name;
}

symbol input_symbol(const job *job, int rank, int block) {
  return (symbol){STAGE_INPUT, rank, rank, block_length(job, rank, input_block(block))};
}

/* A left child spans a power of two and starts at a multiple of twice that. Its sibling spans as much, or the rest. */
static bool are_siblings(symbol left, symbol right, int size) {
  int span = left.last - left.first + 1;
  int end = left.first + 2 * span;
  return (span & (span - 1)) == 0 && left.first % (2 * span) == 0 && right.first == left.last + 1 &&
         right.last + 1 == (end < size ? end : size);
}

static bool reduce(const job *job, position at, symbol *sources, int count) {
  for (int stride = 1; stride < count; stride *= 2)
    for (int i = 0; i + stride < count; i += 2 * stride) {
      symbol *left = &sources[i];
      symbol right = sources[i + stride];
      if (!are_siblings(*left, right, job->size))
        return fault(job, at, "leaves the promised tree by combining %s with %s", name_symbol(*left).text,
                     name_symbol(right).text);
      *left = (symbol){STAGE_PARTIAL, left->first, right.last, left->length};
    }
  return true;
}

bool apply_step(const job *job, position at, symbol *sources) {
  const plan *plan = job->plans[at.rank];
  const step *step = &plan->steps[at.step];
  bool reduces = step->flags & STEP_REDUCES;
  bool takes_partials = step->flags & STEP_TAKES_PARTIALS;
  for (int i = 0; i < step->source_count; i++)
    if (takes_partials != (sources[i].stage == STAGE_PARTIAL) || (reduces && sources[i].stage == STAGE_FINISHED))
      return fault(job, at, "%s, but gets %s from %s",
                   takes_partials ? "takes partials" : (reduces ? "reduces inputs" : "takes no partials"),
                   name_symbol(sources[i]).text, name_operand(step_sources(plan, step)[i]).text);
  if (!reduces)
    return true;
  if (!reduce(job, at, sources, step->source_count))
    return false;
  sources->stage = step->flags & STEP_GIVES_PARTIALS ? STAGE_PARTIAL : STAGE_FINISHED;
  if (sources->stage == STAGE_FINISHED && (sources->first != 0 || sources->last != job->size - 1))
    return fault(job, at, "finishes too early, with %s", name_symbol(*sources).text);
  return true;
}

bool check_output(const job *job, position writer, int block, symbol found) {
  const collective_traits *traits = &collectives[job->collective];
  int64_t length = block_length(job, writer.rank, output_block(block));
  int source = traits->rooted == ROOTED_INPUT ? job->root : block;
  symbol wanted = traits->reduces ? (symbol){STAGE_FINISHED, 0, job->size - 1, length}
                                  : (symbol){STAGE_INPUT, source, source, length};
  return same_symbol(found, wanted) || fault(job, writer, "ends with %s in output[%d], instead of %s",
                                             name_symbol(found).text, block, name_symbol(wanted).text);
}
