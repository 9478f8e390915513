/* `plait info`. */
#ifndef PLAIT_TOOLS_INFO_H
#define PLAIT_TOOLS_INFO_H

int info_main(int argc, char **argv);

#endif
