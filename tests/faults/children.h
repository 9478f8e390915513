/* For programs that supervise the ranks of their jobs themselves, in place of the API tests' runner. */
#ifndef CHILDREN_H
#define CHILDREN_H

#include "board.h"

/* Zeroed memory that children share. */
void *share(size_t bytes);

/* Runs work in that many children, each with a board of its own, and gives the number that failed. */
int run_workers(int count, void (*work)(void));

/* Starts a job's ranks on a fresh rendezvous. body does not return. */
void start_ranks(int size, void (*body)(void));

/* Reaps a rank that has ended and gives its number, or -1 if there is none, after waiting for one if asked to. */
int reap_rank(bool wait, int *status);

/* Prints how a rank has failed, unless it is -1, and where each was. Then ends and reaps all that are left. */
void give_up_job(const char *name, int rank, int status);

#endif
