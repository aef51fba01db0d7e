/* Starts the threads of a process whose signals are for its main loop. */
#pragma once

#include <pthread.h>

/* The thread has every signal blocked. `name` has at most 15 bytes. Returns 0, or an errno. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *argument), void *argument);
