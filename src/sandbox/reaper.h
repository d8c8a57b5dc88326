#pragma once

/* Kills every descendant of this process, which is PID 1 or a subreaper, and waits for them. */
void kill_descendants();
