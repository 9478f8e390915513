/* The one loop behind every vector kernel. It makes a single pass: for each stretch of the buffers it reads all the
 * sources, combines them in registers, and writes all the destinations. That also lets a destination be a source. */
#ifndef PLAIT_KERNEL_VECTOR_LOOP_H
#define PLAIT_KERNEL_VECTOR_LOOP_H

#include "kernel/kernel.h"
#include "kernel/vector/formats.h"

enum {
  STRIP_VECTORS = 4, /* wide vectors in one step of the main loop */
  TREE_LEVELS = 30,  /* enough for any int of sources, taken in pairs */
  LINE_BYTES = 64,
  ALIGN_FROM_BYTES = 2048, /* from here on, aligning the stores saves more than the extra steps cost */
  ANY_SOURCES = 0,
};

/* A type and an arithmetic. Recipes are constants, so the compiler inlines their functions into the loop. */
typedef struct recipe {
  size_t element_bytes;
  int spread; /* wide vectors for each vector of elements */
  bool dealt; /* see formats.h */
  void (*widen)(vector packed, vector *wide);
  vector (*narrow)(const vector *wide);
  vector (*combine)(vector left, vector right);
  vector (*divide)(vector sum, int ranks);       /* for sums only */
  vector (*multiply)(vector left, vector right); /* for sums of floats only, as is repeat */
  vector (*repeat)(double value);
} recipe;

/* A task, copied to where the loop's stores cannot be suspected of changing it. */
typedef struct pass {
  const void *const *sources;
  void *const *destinations;
  const char *first_sources[2];
  char *first_destination;
  int source_count, destination_count, ranks;
  bool is_brief;                  /* a constant: the sources are counted at compile time, and no partials are wider */
  bool reads_wide, writes_wide;   /* partial results that are wider than the elements */
  bool scales_inputs, scales_sum; /* by factor */
  bool divides, streams;
  vector factor;
} pass;

/* The part of the buffers that one step works on, in bytes of elements: a strip of whole vectors, or a piece. */
typedef struct stretch {
  size_t offset, bytes;
  bool is_strip; /* a constant */
} stretch;

INLINE int wide_vectors(const recipe *how, stretch part) { return part.is_strip ? STRIP_VECTORS : how->spread; }

OUTLINE vector call_load_piece(const char *from, size_t bytes) { return load_piece(from, bytes); }
OUTLINE void call_store_piece(char *to, vector value, size_t bytes) { store_piece(to, value, bytes); }

/* Vector index of bytes, a power of two, of memory. Only the brief loops are worth a copy of the pieces' branches. */
INLINE vector read_vector(const pass *job, stretch part, const char *from, size_t bytes, int index) {
  size_t skipped = (size_t)index * VECTOR_BYTES;
  if (part.is_strip || skipped + VECTOR_BYTES <= bytes)
    return load(from + skipped);
  if (index > 0)
    return (vector){0};
  return job->is_brief ? load_piece(from, bytes) : call_load_piece(from, bytes);
}

INLINE void write_vector(const pass *job, stretch part, char *to, size_t bytes, int index, vector value) {
  size_t skipped = (size_t)index * VECTOR_BYTES;
  if (part.is_strip || skipped + VECTOR_BYTES <= bytes)
    store(to + skipped, value);
  else if (index == 0 && job->is_brief)
    store_piece(to, value, bytes);
  else if (index == 0)
    call_store_piece(to, value, bytes);
}

INLINE void read_source(const recipe *how, const pass *job, stretch part, const char *source, vector *wide) {
  int count = wide_vectors(how, part), spread = how->spread;
  if (job->reads_wide) {
    each_vector (i, count)
      wide[i] = read_vector(job, part, source + part.offset * spread, part.bytes * spread, i);
    if (how->dealt)
      each_vector (i, count / spread)
        deal(wide + (ptrdiff_t)i * spread, spread);
    return;
  }
  each_vector (i, count / spread)
    how->widen(read_vector(job, part, source + part.offset, part.bytes, i), wide + (ptrdiff_t)i * spread);
  if (job->scales_inputs) {
    each_vector (i, count)
      wide[i] = how->multiply(wide[i], job->factor);
  }
}

INLINE void join_source(const recipe *how, const pass *job, stretch part, const char *source, vector *wide) {
  vector right[STRIP_VECTORS];
  read_source(how, job, part, source, right);
  each_vector (i, wide_vectors(how, part))
    wide[i] = how->combine(wide[i], right[i]);
}

/* Counts pairs of sources in binary: each 1 bit is a finished subtree that waits for its right neighbour, and a carry
 * joins two of them. The last pair takes in all that still wait. */
INLINE void read_tree(const recipe *how, const pass *job, stretch part, vector (*waiting)[STRIP_VECTORS],
                      vector *wide) {
  int count = wide_vectors(how, part), depth = 0;
  for (int next = 0;; next += 2) {
    int remaining = job->source_count - next;
    read_source(how, job, part, job->sources[next], wide);
    if (remaining > 1)
      join_source(how, job, part, job->sources[next + 1], wide);
    for (int carries = remaining > 2 ? next / 2 : (1 << depth) - 1; carries & 1; carries >>= 1) {
      depth--;
      each_vector (i, count)
        wide[i] = how->combine(waiting[depth][i], wide[i]);
    }
    if (remaining <= 2)
      return;
    each_vector (i, count)
      waiting[depth][i] = wide[i];
    depth++;
  }
}

/* Writes count vectors, each of which stands for 1/growth of a vector of elements, to every destination. */
INLINE void write_all(const pass *job, stretch part, const vector *values, int count, int growth) {
  size_t offset = part.offset * growth;
  char *to = job->first_destination + offset;
  int next = 1;
  if (part.is_strip && job->streams) {
    each_vector (i, count)
      stream(to + (size_t)i * VECTOR_BYTES, values[i]);
  } else if (part.is_strip) {
    each_vector (i, count)
      store(to + (size_t)i * VECTOR_BYTES, values[i]);
  } else {
    next = 0;
  }
  for (; next < job->destination_count; next++) {
    to = (char *)job->destinations[next] + offset;
    each_vector (i, count)
      write_vector(job, part, to, part.bytes * growth, i, values[i]);
  }
}

INLINE void write_results(const recipe *how, const pass *job, stretch part, vector *wide) {
  int count = wide_vectors(how, part), spread = how->spread;
  if (job->writes_wide) {
    if (how->dealt)
      each_vector (i, count / spread)
        collect(wide + (ptrdiff_t)i * spread, spread);
    write_all(job, part, wide, count, spread);
    return;
  }
  if (job->scales_sum) {
    each_vector (i, count)
      wide[i] = how->multiply(wide[i], job->factor);
  } else if (job->divides) {
    each_vector (i, count)
      wide[i] = how->divide(wide[i], job->ranks);
  }
  if (how->dealt && spread == 2 && (job->reads_wide || job->scales_inputs)) {
    each_vector (i, count)
      wide[i] = without_payload(wide[i]);
  }
  vector packed[STRIP_VECTORS];
  each_vector (i, count / spread)
    packed[i] = how->narrow(wide + (ptrdiff_t)i * spread);
  write_all(job, part, packed, count / spread, 1);
}

INLINE void step(const recipe *how, const pass *job, stretch part, vector (*waiting)[STRIP_VECTORS]) {
  vector wide[STRIP_VECTORS];
  if (job->is_brief) {
    read_source(how, job, part, job->first_sources[0], wide);
    if (job->source_count == 2)
      join_source(how, job, part, job->first_sources[1], wide);
  } else {
    read_tree(how, job, part, waiting, wide);
  }
  write_results(how, job, part, wide);
}

INLINE pass plan_pass(const recipe *how, const kernel_task *task, unsigned kind, int sources) {
  bool takes_partials = task->flags & KERNEL_TAKES_PARTIALS, gives_partials = task->flags & KERNEL_GIVES_PARTIALS;
  bool is_brief = sources != ANY_SOURCES;
  pass job = {
      .sources = task->sources,
      .destinations = task->destinations,
      .first_sources = {task->sources[0], sources == 2 ? task->sources[1] : NULL},
      .first_destination = task->destinations[0],
      .source_count = is_brief ? sources : task->source_count,
      .destination_count = task->destination_count,
      .ranks = task->ranks,
      .is_brief = is_brief,
      .reads_wide = !is_brief && how->spread > 1 && takes_partials,
      .writes_wide = !is_brief && how->spread > 1 && gives_partials,
      .scales_inputs = how->multiply && kind == OP_PREMUL && !takes_partials,
      .divides = how->divide && kind == PLAIT_AVG && !gives_partials,
  };
  /* Only a power of two has an exact reciprocal. */
  job.scales_sum = how->multiply && job.divides && (job.ranks & (job.ranks - 1)) == 0;
  if (job.scales_inputs)
    job.factor = how->repeat(op_factor(task->op));
  if (job.scales_sum)
    job.factor = how->repeat(1.0 / job.ranks);
  return job;
}

/* Runs a task whose elements take bytes. sources is a constant: 1 or 2 for a brief loop, or else ANY_SOURCES. */
INLINE void run(const recipe *how, const kernel_task *task, size_t bytes, unsigned kind, int sources,
                vector (*waiting)[STRIP_VECTORS]) {
  pass job = plan_pass(how, task, kind, sources);
  size_t strip = (size_t)STRIP_VECTORS * VECTOR_BYTES / how->spread;
  size_t offset = 0, pieces_end = bytes < strip ? bytes : 0;
  if (bytes >= ALIGN_FROM_BYTES) {
    size_t growth = job.writes_wide ? how->spread : 1;
    size_t gap = -(uintptr_t)job.first_destination % LINE_BYTES;
    /* If a line boundary cuts an element, no whole number of elements reaches it. */
    if ((gap & (how->element_bytes * growth - 1)) == 0) {
      pieces_end = job.writes_wide ? gap / how->spread : gap;
      job.streams = task->flags & KERNEL_BYPASS_CACHE;
    }
  }
  for (;;) {
    while (offset < pieces_end) {
      size_t left = pieces_end - offset;
      size_t piece = left >= VECTOR_BYTES ? VECTOR_BYTES : left & -left;
      step(how, &job, (stretch){offset, piece, false}, waiting);
      offset += piece;
    }
    if (offset == bytes)
      break;
    for (; bytes - offset >= strip; offset += strip)
      step(how, &job, (stretch){offset, strip, true}, waiting);
    pieces_end = bytes;
  }
  if (job.streams)
    fence_streams();
}

#endif
