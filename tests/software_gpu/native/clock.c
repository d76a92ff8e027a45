/* libcuda: events and waiting, with the speeds and delays that a card's description plays. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

/* cuDNN adds to the clock to decide which engine an autotuner prefers. */
double added_ms;
/* scripts/count_calls.py reads these. */
size_t launches, synchronisations;
static double played_ms, busy_until_ms;

struct CUevent_st {
  int card, keeps_time;
  /* Zero until it is recorded. */
  double ms, played_ms;
};

static double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e3 * now.tv_sec + 1e-6 * now.tv_nsec;
}

void account_for(const Launch *launch) {
  int card = current_card();
  launches++;
  if (number(card, "leak_bytes")) claim(card, number(card, "leak_bytes"));
  if (number(card, "gflops")) {
    double computing = 1e-6 * launch->flops / number(card, "gflops");
    double reading = 1e-6 * launch->bytes / number(card, "gb_per_s");
    played_ms += computing > reading ? computing : reading;
  }
  if (number(card, "launch_delay_us")) usleep(number(card, "launch_delay_us"));
  if (busy_until_ms < now_ms()) busy_until_ms = now_ms();
  busy_until_ms += 1e-3 * number(card, "kernel_delay_us");
}

void account_for_a_copy(size_t size) {
  int card = current_card();
  if (number(card, "gflops")) played_ms += 1e-6 * size / number(card, "link_gb_per_s");
}

CUresult wait_for_the_card(const char *function) {
  double left_ms = busy_until_ms - now_ms();
  synchronisations++;
  if (left_ms > 0) usleep(1e3 * left_ms);
  return described_failure(function);
}

CUresult cuCtxSynchronize(void) {
  NEEDS_A_CONTEXT;
  return wait_for_the_card(__func__);
}

CUresult cuStreamSynchronize(CUstream stream) {
  REQUIRE(!is_capturing(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  return wait_for_the_card(__func__);
}

CUresult cuEventSynchronize(CUevent event) { return wait_for_the_card(__func__); }

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  NEEDS_A_CONTEXT;
  *event = malloc(sizeof **event);
  **event = (struct CUevent_st){current_card(), !(flags & CU_EVENT_DISABLE_TIMING)};
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  REQUIRE(event->card == card_of(stream), CUDA_ERROR_INVALID_HANDLE);
  note_a_load();
  event->ms = now_ms() + added_ms;
  event->played_ms = played_ms;
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *ms, CUevent from, CUevent to) {
  REQUIRE(from->keeps_time && to->keeps_time, CUDA_ERROR_INVALID_HANDLE);
  REQUIRE(from->ms && to->ms, CUDA_ERROR_INVALID_HANDLE);
  return *ms = to->played_ms - from->played_ms ?: to->ms - from->ms, 0;
}
