/* What libcuda's files share, and what it offers the other libraries beside CUDA's own API. */
#pragma once
#include <cuda.h>
#include <stdint.h>

#include "kernel.h"
#include "machine.h"

/* An entry point with nothing to do: all work is finished when its call returns. The assembler's
 * name sidesteps the header's prototype, whose arguments are not needed. */
#define QUOTED(name) #name
#define DOES_NOTHING(name)                       \
  int nothing_##name(void) asm(QUOTED(name));    \
  int nothing_##name(void) { return described_failure(QUOTED(name)); }

/* A context is its card's place in the description, behind a pointer. */
struct CUctx_st {
  int card, ordinal;
};
int current_card(void);

/* ptx/loader.py fills in `run` and what follows at the first launch. */
struct CUfunc_st {
  const char *name;
  const void *image;
  void (*run)(Thread *);
  int synchronises, parameter_count, offsets[256], sizes[256];
};
CUfunction new_kernel(const void *image, const char *name);

/* After each launch; and before the host reads a result. */
void account_for(const Launch *launch);
void account_for_a_copy(size_t size);
CUresult wait_for_the_card(const char *function);

/* Arguments go to Python as their addresses; bridge.py knows their types. */
int64_t call_python(const char *function, void **arguments);
