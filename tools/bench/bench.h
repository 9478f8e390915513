/* `plait bench`. */
#ifndef PLAIT_TOOLS_BENCH_H
#define PLAIT_TOOLS_BENCH_H

int bench_main(int argc, char **argv);

#endif
