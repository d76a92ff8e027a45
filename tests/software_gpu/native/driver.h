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
int has_context(void);
#define NEEDS_A_CONTEXT REQUIRE(has_context(), CUDA_ERROR_INVALID_CONTEXT)

struct CUstream_st {
  int card;
  CUgraph capture;
};
/* The default streams belong to whichever context is current. */
int card_of(CUstream stream);
int is_capturing(CUstream stream);

/* What the programming guide's table of capabilities gives for a multiprocessor. */
typedef struct {
  int capability, threads, blocks, shared_kib, block_shared_kib;
} Limits;
Limits limits_of(int card);
enum { MOST_THREADS = 1024, DEFAULT_SHARED_BYTES = 48 << 10 };

/* Whether a card can reach these bytes: they are in one allocation, on a card or page-locked. */
int is_reachable(CUdeviceptr address, size_t size);

/* ptx/loader.py fills in the limits when a kernel is looked up, and the rest at its first launch.
 * Where the machine only compiles, `run` stays empty. */
struct CUfunc_st {
  const char *name;
  const void *image;
  void (*run)(Thread *);
  /* From the PTX's .maxntid and .reqntid. A kernel may have neither. */
  int most_threads, required_block[3];
  int is_loaded, synchronises, parameter_count, offsets[256], sizes[256];
  /* What cuFuncSetAttribute has allowed. */
  int most_shared_bytes;
};

CUresult check_launch(CUfunction function, const u32 grid[3], const u32 block[3], u32 shared_bytes,
                      CUstream stream);

/* After each launch; and before the host reads a result. */
void account_for(const Launch *launch);
void account_for_a_copy(size_t size);
CUresult wait_for_the_card(const char *function);

/* Arguments go to Python as their addresses; bridge.py knows their types. */
int64_t call_python(const char *function, void **arguments);
