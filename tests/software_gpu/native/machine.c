#define _GNU_SOURCE
#include "machine.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *find(int card, const char *key) {
  char start[160];
  snprintf(start, sizeof start, "\n%d.%s=", card, key);
  const char *line = strstr(getenv("SOFTWARE_GPU") ?: "", start);
  return line ? line + strlen(start) : NULL;
}

int is_described(int card, const char *key) { return find(card, key) != NULL; }

long number(int card, const char *key) { return atol(find(card, key) ?: "0"); }

void text(int card, const char *key, char *into, size_t size) {
  const char *value = find(card, key) ?: "";
  snprintf(into, size, "%.*s", (int)strcspn(value, "\n"), value);
}

int described_failure(const char *function) {
  const char *action = find(WHOLE_MACHINE, function);
  if (!action) return 0;
  if (!strncmp(action, "segv", 4)) raise(SIGSEGV);
  if (!strncmp(action, "abort", 5)) abort();
  while (!strncmp(action, "hang", 4)) pause();
  if (!strncmp(action, "wait ", 5)) sleep(atoi(action + 5));
  return atoi(action);
}

int refuse(const char *function, const char *why, int status) {
  char path[4096];
  text(WHOLE_MACHINE, "refusals", path, sizeof path);
  int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  dprintf(file, "%s: %s\n", function, why);
  close(file);
  fprintf(stderr, "software GPU: %s refused: %s\n", function, why);
  return status;
}

void not_implemented(const char *what) {
  fprintf(stderr, "software GPU: %s is not implemented\n", what);
  abort();
}

static const char *load_marker(void) {
  static char path[4096];
  if (!*path) text(WHOLE_MACHINE, "load_marker", path, sizeof path);
  return path;
}

void note_a_load(void) {
  static int noted;
  if (!noted++) close(open(load_marker(), O_CREAT | O_CLOEXEC, 0600));
}

int was_loaded(void) { return !access(load_marker(), F_OK); }

/* Each user of a card locks a range of one file, a byte longer than the memory that it holds.
 * The kernel then frees a process's share when it dies, as a driver would. */
static struct {
  int joined, seat;
  size_t bytes;
} own[MOST_CARDS];

static int lock_range(int command, struct flock *range, int card, int seat) {
  static int ledger;
  char path[4096];
  text(WHOLE_MACHINE, "ledger", path, sizeof path);
  if (!ledger) ledger = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  range->l_start += (off_t)(card * MOST_PROCESSES + seat) << 40;
  return fcntl(ledger, command, range) == 0;
}

int users_of(int card, User users[MOST_PROCESSES]) {
  int count = 0;
  if (own[card].joined) users[count++] = (User){getpid(), own[card].bytes};
  for (int seat = 0; seat < MOST_PROCESSES; seat++) {
    struct flock range = {.l_type = F_WRLCK, .l_len = 1};
    if (lock_range(F_GETLK, &range, card, seat) && range.l_type != F_UNLCK)
      users[count++] = (User){range.l_pid, range.l_len - 1};
  }
  return count;
}

size_t free_bytes(int card) {
  User users[MOST_PROCESSES];
  long left = (number(card, "memory_mib") - number(card, "used_mib")) << 20;
  for (int i = users_of(card, users); i--;) left -= users[i].bytes;
  return left > 0 ? left : 0;
}

int claim(int card, long change) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&mutex);
  for (int seat = 0; seat < MOST_PROCESSES && !own[card].joined; seat++) {
    own[card].seat = seat;
    own[card].joined = lock_range(F_SETLK, &(struct flock){F_WRLCK, .l_len = 1}, card, seat);
  }
  int fits = own[card].joined && change <= (long)free_bytes(card);
  if (fits) {
    size_t held = own[card].bytes += change;
    struct flock share = {F_WRLCK, .l_len = held + 1};
    struct flock rest = {F_UNLCK, .l_start = held + 1, .l_len = (1L << 40) - held - 2};
    lock_range(F_SETLK, &share, card, own[card].seat);
    lock_range(F_SETLK, &rest, card, own[card].seat);
  }
  pthread_mutex_unlock(&mutex);
  return fits;
}
