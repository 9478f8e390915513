/* A run's results: a table for people, printed as it grows, and one document that is written as JSON and as CSV.
 *
 * Every rank may call these functions. Only rank 0 has a report; the others pass NULL, with no effect. */
#ifndef PLAIT_TOOLS_REPORT_H
#define PLAIT_TOOLS_REPORT_H

#include "bench/request.h"
#include "cli/json.h"

#include <plait.h>

/* Raised when a field goes or changes its meaning, and not when one is added. */
enum { REPORT_FORMAT = 1 };

typedef struct report report;

/* Fails the command now, and not after the run, if a result file cannot be written. */
void report_check_files(const request *request);

/* Prints the table's first line. */
report *report_begin(const request *request, const char *mode, plait_group *world);

/* Prints to the table, unless the document takes its place. Lines other than rows start with #. */
__attribute__((format(printf, 2, 3))) void report_print(report *self, const char *format, ...);

/* While PARAM's rows are in use, the first of these prints to the table and report_print does not. */
__attribute__((format(printf, 2, 3))) void report_print_param(report *self, const char *format, ...);
void report_use_param_rows(report *self, bool uses);

/* That of --tag, or NULL. */
const char *report_tag(const report *self);

/* Makes report_end fail the command. The text must last until then. */
void report_failure(report *self, const char *reason);

/* Warns of a flag that is accepted only so that other tools' command lines run. */
void report_no_effect(const report *self, const char *flag, const char *reason);

/* Sets what follows the count of wrong elements at the end of the table. */
__attribute__((format(printf, 2, 3))) void report_footer(report *self, const char *format, ...);

/* Says, only on a terminal, that this is under way and that done of total steps are over. */
__attribute__((format(printf, 4, 5))) void report_progress(report *self, size_t done, size_t total, const char *format,
                                                           ...);

/* Each takes over an object: its fields join the document, or it joins "results". csv.h says how a row becomes CSV. */
void report_fields(report *self, json_t *fields);
void report_row(report *self, json_t *row);

/* Counts wrong elements, already summed over the ranks, and gives them for a row: null where nothing is checked. */
json_t *report_wrong(report *self, size_t wrong);

/* Records how many of a group's GPU calls took the direct path, and why others did not. The world's are always
 * recorded. */
void report_direct_calls(report *self, plait_group *group);

/* Finishes the table, writes the document and frees the report. Only then does it fail the command, if an element was
 * wrong or a file could not be written. */
void report_end(report *self);

#endif
