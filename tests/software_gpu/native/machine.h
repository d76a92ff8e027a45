/* The machine that a test described. machine.py writes it into $SOFTWARE_GPU, a line a fact. */
#pragma once
#include <stddef.h>

enum { MOST_CARDS = 64, MOST_PROCESSES = 32, WHOLE_MACHINE = -1 };

/* `card` is a place in the description, or WHOLE_MACHINE. */
int is_described(int card, const char *key);
long number(int card, const char *key);
void text(int card, const char *key, char *into, size_t size);

/* Crashes or hangs if the description says so; else gives the status to fail with, or 0. */
int described_failure(const char *function);
#define MAY_FAIL                               \
  do {                                         \
    int status = described_failure(__func__);  \
    if (status) return status;                 \
  } while (0)

/* Says why a call is refused, on stderr and in the machine's file of refusals. Gives `status`. */
int refuse(const char *function, const char *why, int status);
#define REQUIRE(condition, status) \
  if (!(condition)) return refuse(__func__, "it needs " #condition, status)

/* An error status could be swallowed by the caller, so this ends the process. */
_Noreturn void not_implemented(const char *what);

/* Whether any process has timed work on a card, which a mere look at the machine never does. */
void note_a_load(void);
int was_loaded(void);

/* The processes that have a context on a card. All that share a description see each other. */
typedef struct {
  int pid;
  size_t bytes;
} User;
int users_of(int card, User users[MOST_PROCESSES]);
size_t free_bytes(int card);
/* Joins the card's users, and adds `change` to this process's share. 0 if there is no room. */
int claim(int card, long change);
