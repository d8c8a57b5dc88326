#pragma once

/* Replaces this process's command line, which every user of the machine can read. It is cut short
 * if the first command line and environment together were shorter. argv is void afterwards. */
void set_process_title(const char *title);
