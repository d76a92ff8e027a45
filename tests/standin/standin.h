/* What the stand-in libraries share: the cards and the faults that a test asked for.
 *
 * STANDIN_GPUS    "name|major.minor|MiB|multiprocessors|PCI bus;..."
 * STANDIN_FAULTS  "function=action,..."; an action is an error code, segv, abort or hang
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_CARDS 16

typedef struct {
  char name[96];
  int major, minor, mib, multiprocessors, bus, serial;
} Card;

static inline const char *setting(const char *name, const char *fallback) {
  const char *value = getenv(name);
  return value ? value : fallback;
}

static inline int all_cards(Card *cards) {
  int count = 0, used = 0;
  const char *text = setting("STANDIN_GPUS", "");
  for (Card *c = cards; count < MAX_CARDS; c++, text += used) {
    if (sscanf(text, "%95[^|]|%d.%d|%d|%d|%d;%n", c->name, &c->major, &c->minor, &c->mib,
               &c->multiprocessors, &c->bus, &used) != 6)
      break;
    c->serial = count++;
  }
  return count;
}

/* Like the real driver, stop at the first entry that names no card. */
static inline int visible_cards(Card *visible) {
  Card cards[MAX_CARDS];
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  if (!list) return all_cards(visible);
  int total = all_cards(cards), count = 0;
  for (char *end; count < total; list = end + (*end == ',')) {
    long index = strtol(list, &end, 10);
    if (end == list || index < 0 || index >= total) break;
    visible[count++] = cards[index];
  }
  return count;
}

static inline int fault(const char *function) {
  char key[80];
  snprintf(key, sizeof key, "%s=", function);
  const char *action = strstr(setting("STANDIN_FAULTS", ""), key);
  if (!action) return 0;
  action += strlen(key);
  if (!strncmp(action, "segv", 4)) raise(SIGSEGV);
  if (!strncmp(action, "abort", 5)) abort();
  while (!strncmp(action, "hang", 4)) pause();
  return atoi(action);
}

#define MAY_FAIL                  \
  do {                            \
    int code = fault(__func__);   \
    if (code) return code;        \
  } while (0)
