/* plait plot: draws results of the benchmarks, or a trace. */
#ifndef PLAIT_TOOLS_PLOT_H
#define PLAIT_TOOLS_PLOT_H

int plot_main(int argc, char **argv);

#endif
