/* folder.h: reads the sample files of many processes into one profile. */
#ifndef CLI_PROFILE_FOLDER_H
#define CLI_PROFILE_FOLDER_H

#include "cli/profile/reader.h"

/* `path` may also be one file. Names each file that is left out. Exits if there is none to read. */
struct profile folder_read(const char *path, struct query query);

size_t folder_count_files(const char *path);

#endif
