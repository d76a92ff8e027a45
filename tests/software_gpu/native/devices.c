/* libcuda: devices, contexts, streams and events. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

static struct CUctx_st visible[MOST_CARDS];
static int count;
static __thread CUcontext current;

#define NEEDS_A_DEVICE(device)                \
  REQUIRE(count, CUDA_ERROR_NOT_INITIALIZED); \
  REQUIRE(device >= 0 && device < count, CUDA_ERROR_INVALID_DEVICE)

int current_card(void) { return (current ?: visible)->card; }
int has_context(void) { return current != NULL; }
int card_of(CUstream stream) {
  return stream > CU_STREAM_PER_THREAD ? stream->card : current_card();
}
int is_capturing(CUstream stream) { return stream > CU_STREAM_PER_THREAD && stream->capture; }

Limits limits_of(int card) {
  static const Limits known[] = {
      {30, 2048, 16, 48, 48},   {50, 2048, 32, 64, 48},   {52, 2048, 32, 96, 48},
      {60, 2048, 32, 64, 48},   {61, 2048, 32, 96, 48},   {70, 2048, 32, 96, 96},
      {75, 1024, 16, 64, 64},   {80, 2048, 32, 164, 163}, {86, 1536, 16, 100, 99},
      {87, 1536, 16, 164, 163}, {89, 1536, 24, 100, 99},  {90, 2048, 32, 228, 227},
      {120, 1536, 24, 100, 99},
  };
  int capability = 10 * number(card, "major") + number(card, "minor");
  Limits found = known[0];
  for (size_t i = 0; i < sizeof known / sizeof *known; i++)
    if (known[i].capability <= capability) found = known[i];
  found.capability = capability;
  return found;
}

/* Like the real driver, stop at the first entry that names no card. */
CUresult cuInit(unsigned flags) {
  MAY_FAIL;
  REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
  char *list = getenv("CUDA_VISIBLE_DEVICES"), *end;
  int found = 0, cards = number(WHOLE_MACHINE, "cards");
  int places[MOST_CARDS], usable = 0;
  for (int card = 0; card < cards; card++)
    if (!number(card, "lost")) places[usable++] = card;
  for (; found < usable; found++) {
    long card = list ? strtol(list, &end, 10) : found;
    if ((list && end == list) || card < 0 || card >= usable) break;
    if (list) list = end + (*end == ',');
    visible[found] = (struct CUctx_st){places[card], found};
  }
  count = found;
  return count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) { return *version = number(WHOLE_MACHINE, "cuda"), 0; }

/* CUDA 11's runtime asks for the driver's private tables even to give its version. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) { return CUDA_ERROR_NOT_FOUND; }

CUresult cuGetErrorName(CUresult code, const char **name) {
#define NAME(error) if (code == CUDA_ERROR_##error) return *name = "CUDA_ERROR_" #error, 0
  NAME(OUT_OF_MEMORY);
  NAME(STUB_LIBRARY);
  NAME(DEVICE_UNAVAILABLE);
  NAME(DEVICE_NOT_LICENSED);
  NAME(NO_DEVICE);
  NAME(INVALID_VALUE);
  NAME(INVALID_CONTEXT);
  NAME(INVALID_DEVICE);
  NAME(NOT_FOUND);
  NAME(NOT_INITIALIZED);
  NAME(INVALID_PTX);
  NAME(UNSUPPORTED_PTX_VERSION);
  NAME(NO_BINARY_FOR_GPU);
  NAME(INVALID_HANDLE);
  NAME(LAUNCH_FAILED);
  NAME(SYSTEM_NOT_READY);
  NAME(SYSTEM_DRIVER_MISMATCH);
  NAME(COMPAT_NOT_SUPPORTED_ON_DEVICE);
  NAME(OPERATING_SYSTEM);
  NAME(UNKNOWN);
  return *name = NULL, CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **words) {
  return *words = code == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "software GPU error", 0;
}

CUresult cuDeviceGetCount(int *n) { return *n = count, count ? 0 : CUDA_ERROR_NOT_INITIALIZED; }

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return *device = ordinal, ordinal < count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  MAY_FAIL;
  NEEDS_A_DEVICE(device);
  return text(visible[device].card, "name", name, size), 0;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  MAY_FAIL;
  NEEDS_A_DEVICE(device);
  return *bytes = number(visible[device].card, "memory_mib") << 20, 0;
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device) {
  MAY_FAIL;
  NEEDS_A_DEVICE(device);
  return snprintf(id, size, "0000:%02X:00.0", visible[device].card + 1), 0;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
  MAY_FAIL;
  NEEDS_A_DEVICE(device);
  return memset(uuid->bytes, 0xa0 + visible[device].card, sizeof uuid->bytes), 0;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice a, CUdevice b) {
  MAY_FAIL;
  NEEDS_A_DEVICE(a);
  NEEDS_A_DEVICE(b);
  char names[2][96];
  cuDeviceGetName(names[0], sizeof *names, a);
  cuDeviceGetName(names[1], sizeof *names, b);
  return *can = a != b && !strcmp(names[0], names[1]), 0;
}

/* Whatever is not listed is a feature that this card does not have. */
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  NEEDS_A_DEVICE(device);
  int card = visible[device].card;
  Limits limits = limits_of(card);
#define IS(name, answer) if (attribute == CU_DEVICE_ATTRIBUTE_##name) return *value = answer, 0
  if (attribute == CU_DEVICE_ATTRIBUTE_CLOCK_RATE && !is_described(card, "clock_mhz"))
    return CUDA_ERROR_NOT_SUPPORTED;
  IS(CLOCK_RATE, 1000 * number(card, "clock_mhz"));
  IS(COMPUTE_CAPABILITY_MAJOR, number(card, "major"));
  IS(COMPUTE_CAPABILITY_MINOR, number(card, "minor"));
  IS(MULTIPROCESSOR_COUNT, number(card, "multiprocessors"));
  IS(INTEGRATED, number(card, "integrated"));
  IS(COMPUTE_MODE, number(card, "compute_mode"));
  IS(WARP_SIZE, 32);
  IS(MAX_THREADS_PER_BLOCK, 1024);
  IS(MAX_THREADS_PER_MULTIPROCESSOR, limits.threads);
  IS(MAX_BLOCKS_PER_MULTIPROCESSOR, limits.blocks);
  IS(MAX_BLOCK_DIM_X, 1024);
  IS(MAX_BLOCK_DIM_Y, 1024);
  IS(MAX_BLOCK_DIM_Z, 64);
  IS(MAX_GRID_DIM_X, INT32_MAX);
  IS(MAX_GRID_DIM_Y, 65535);
  IS(MAX_GRID_DIM_Z, 65535);
  IS(MAX_REGISTERS_PER_BLOCK, 65536);
  IS(MAX_REGISTERS_PER_MULTIPROCESSOR, 65536);
  IS(MAX_SHARED_MEMORY_PER_BLOCK, DEFAULT_SHARED_BYTES);
  IS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, limits.block_shared_kib << 10);
  IS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, limits.shared_kib << 10);
  IS(L2_CACHE_SIZE, 3 << 20);
  IS(MEMORY_CLOCK_RATE, 1000 * number(card, "memory_clock_mhz"));
  IS(GLOBAL_MEMORY_BUS_WIDTH, number(card, "bus_bits"));
  IS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1);
  return *value = 0, 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  MAY_FAIL;
  NEEDS_A_DEVICE(device);
  User users[MOST_PROCESSES];
  int card = visible[device].card, mode = number(card, "compute_mode");
  if (mode == CU_COMPUTEMODE_PROHIBITED) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  if (mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS) {
    int taken = users_of(card, users) && users[0].pid != getpid();
    if (taken || is_described(card, "holder_pid")) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  }
  *context = &visible[device];
  return claim(card, 0) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  return *flags = *active = 0, 0;
}

CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current, 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, 0; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = (current ?: visible)->ordinal, 0; }
CUresult cuCtxGetStreamPriorityRange(int *least, int *most) { return *least = 0, *most = -5, 0; }

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  MAY_FAIL;
  NEEDS_A_CONTEXT;
  REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
  int reaches;
  cuDeviceCanAccessPeer(&reaches, current->ordinal, peer->ordinal);
  REQUIRE(reaches, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  NEEDS_A_CONTEXT;
  REQUIRE(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
  *stream = calloc(1, sizeof **stream);
  return (*stream)->card = current_card(), 0;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
  return cuStreamCreate(stream, flags);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn call, void *data) { return call(data), 0; }

DOES_NOTHING(cuDevicePrimaryCtxRelease_v2)
DOES_NOTHING(cuDevicePrimaryCtxSetFlags_v2)
DOES_NOTHING(cuStreamQuery)
DOES_NOTHING(cuStreamWaitEvent)
DOES_NOTHING(cuStreamDestroy_v2)
DOES_NOTHING(cuEventQuery)
DOES_NOTHING(cuEventDestroy_v2)
