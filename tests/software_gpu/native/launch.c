/* libcuda: launches. Blocks run one after another, so atomics need no care. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver.h"

enum { STACK_BYTES = (64 << 10) + 192, SHARED_BYTES = 1 << 20 };
enum { READY, AT_EXCHANGE, AT_BARRIER, DONE };

static Launch launch;
static Thread threads[MOST_THREADS], *running;
static CUfunction kernel;
static void *scheduler_stack;
static u64 offers[MOST_THREADS / 32][32];
static u32 votes;

/* In a kernel that synchronises, each thread is a fiber. This saves the x86-64 registers that a
 * callee must keep, and changes stacks; swapcontext would make a system call each time. */
void switch_stack(void **save, void *resume) __attribute__((visibility("hidden")));
asm(".text; .type switch_stack, @function; switch_stack:"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
    "mov %rsp, (%rdi); mov %rsi, %rsp;"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rax; jmp *%rax");

static void wait_as(Thread *thread, int state) {
  thread->state = state;
  switch_stack(&thread->stack, scheduler_stack);
}

static void fiber(void) {
  for (;;) {
    kernel->run(running);
    wait_as(running, DONE);
  }
}

u32 block_barrier(Thread *thread, u32 vote) {
  thread->offered = vote;
  wait_as(thread, AT_BARRIER);
  return votes;
}

u64 *warp_exchange(Thread *thread, u32 mask, u64 value) {
  thread->offered = value;
  thread->mask = mask;
  wait_as(thread, AT_EXCHANGE);
  return offers[thread->warp];
}

/* Until each lane has ended or stands at a block barrier. */
static void run_warp(Thread *lanes, int count) {
  for (;;) {
    u32 waiting = 0, live = 0, released = 0;
    for (int i = 0; i < count; i++) {
      if (lanes[i].state == READY) switch_stack(&scheduler_stack, (running = &lanes[i])->stack);
      waiting |= (u32)(lanes[i].state == AT_EXCHANGE) << i;
      live |= (u32)(lanes[i].state != DONE) << i;
    }
    if (!waiting) return;
    for (int i = 0; i < count; i++) {
      if (!(waiting >> i & 1)) continue;
      offers[lanes->warp][i] = lanes[i].offered;
      if (lanes[i].mask & live & ~waiting) continue;
      lanes[i].state = READY;
      lanes[i].present = waiting;
      released++;
    }
    if (!released) not_implemented("an exchange with a lane that stands at a barrier");
  }
}

static void run_block(int count) {
  for (int i = 0; i < count; i++) threads[i].state = READY;
  for (int waiting = count; waiting;) {
    for (int i = 0; i < count; i += 32) run_warp(threads + i, count - i < 32 ? count - i : 32);
    waiting = votes = 0;
    for (int i = 0; i < count; i++) {
      if (threads[i].state != AT_BARRIER) continue;
      threads[i].state = READY;
      votes += threads[i].offered;
      waiting++;
    }
  }
}

static void set_up(void) {
  static char parameters[32 << 10] __attribute__((aligned(64)));
  int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  launch.parameters = parameters;
  /* Kernels keep shared addresses in 32 bits. Low memory makes them generic addresses too. */
  launch.shared = mmap(NULL, SHARED_BYTES, access, flags | MAP_32BIT, -1, 0);
  char *stacks = mmap(NULL, (size_t)MOST_THREADS * STACK_BYTES, access, flags, -1, 0);
  for (int i = 0; i < MOST_THREADS; i++) {
    void **frame = (void **)(stacks + (i + 1L) * STACK_BYTES) - 8;
    frame[6] = fiber; /* where switch_stack goes after its six registers */
    threads[i] = (Thread){&launch, .lane = i % 32, .warp = i / 32, .stack = frame};
  }
}

CUresult check_launch(CUfunction function, const u32 grid[3], const u32 block[3], u32 shared_bytes,
                      CUstream stream) {
  NEEDS_A_CONTEXT;
  REQUIRE(card_of(stream) == current_card(), CUDA_ERROR_INVALID_HANDLE);
  REQUIRE(grid[0] && grid[1] && grid[2], CUDA_ERROR_INVALID_VALUE);
  REQUIRE(grid[0] <= INT32_MAX && grid[1] <= 65535 && grid[2] <= 65535, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(block[0] <= 1024 && block[1] <= 1024 && block[2] <= 64, CUDA_ERROR_INVALID_VALUE);
  int threads = block[0] * block[1] * block[2], *required = function->required_block;
  REQUIRE(threads > 0 && threads <= function->most_threads, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(!required[0] || !memcmp(required, block, 3 * sizeof *block), CUDA_ERROR_INVALID_VALUE);
  REQUIRE(shared_bytes <= function->most_shared_bytes, CUDA_ERROR_INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, u32 grid_x, u32 grid_y, u32 grid_z, u32 x, u32 y,
                        u32 z, u32 shared_bytes, CUstream stream, void **arguments, void **extra) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  MAY_FAIL;
  if (!function) return CUDA_ERROR_INVALID_HANDLE;
  int status = check_launch(function, (u32[]){grid_x, grid_y, grid_z}, (u32[]){x, y, z},
                            shared_bytes, stream);
  if (status) return status;
  if (extra) not_implemented("cuLaunchKernel with packed arguments");
  if (!function->is_loaded) call_python("load_kernel", (void *[]){function});
  if (!function->run) return account_for(&(Launch){0}), CUDA_SUCCESS;

  int count = x * y * z;
  pthread_mutex_lock(&mutex);
  if (!launch.shared) set_up();
  kernel = function;
  launch = (Launch){launch.parameters, launch.shared, {x, y, z}, {grid_x, grid_y, grid_z}};
  for (int i = 0; i < kernel->parameter_count; i++)
    memcpy(launch.parameters + kernel->offsets[i], arguments[i], kernel->sizes[i]);
  for (int i = 0; i < count; i++)
    memcpy(threads[i].tid, (u32[]){i % x, i / x % y, i / x / y}, sizeof threads[i].tid);
  u32 *block = launch.ctaid;
  for (block[2] = 0; block[2] < grid_z; block[2]++)
    for (block[1] = 0; block[1] < grid_y; block[1]++)
      for (block[0] = 0; block[0] < grid_x; block[0]++) {
        if (kernel->synchronises) run_block(count);
        else for (int i = 0; i < count; i++) kernel->run(&threads[i]);
      }
  account_for(&launch);
  pthread_mutex_unlock(&mutex);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction function, void **arguments,
                          void **extra) {
  for (unsigned i = 0; i < c->numAttrs; i++) {
    if (c->attrs[i].id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) continue;
    u32 *cluster = &c->attrs[i].value.clusterDim.x, blocks = cluster[0] * cluster[1] * cluster[2];
    int most_blocks = limits_of(current_card()).capability >= 90 ? 8 : 1;
    REQUIRE(blocks > 0 && blocks <= most_blocks, CUDA_ERROR_INVALID_CLUSTER_SIZE);
    REQUIRE(!(c->gridDimX % cluster[0] || c->gridDimY % cluster[1] || c->gridDimZ % cluster[2]),
            CUDA_ERROR_INVALID_CLUSTER_SIZE);
  }
  return cuLaunchKernel(function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX,
                        c->blockDimY, c->blockDimZ, c->sharedMemBytes, c->hStream, arguments,
                        extra);
}
