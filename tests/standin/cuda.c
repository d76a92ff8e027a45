/* A stand-in libcuda. Device memory is host memory. The only kernel that it can run is
 * tfverify's probe, so to TensorFlow it is a GPU that computes nothing. */
#include <cuda.h>
#include <stdint.h>
#include <sys/mman.h>

#include "standin.h"

static Card cards[MAX_CARDS];
static int count;
static __thread CUcontext current;
static char probe_kernel, other_kernel;

static Card *current_card(void) { return current ? (Card *)current : cards; }

CUresult cuInit(unsigned flags) {
  MAY_FAIL;
  count = visible_cards(cards);
  return count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
  *version = atoi(setting("STANDIN_CUDA", "13000"));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
#define NAME(error) if (code == error) return *name = #error, CUDA_SUCCESS
  NAME(CUDA_ERROR_OUT_OF_MEMORY);
  NAME(CUDA_ERROR_STUB_LIBRARY);
  NAME(CUDA_ERROR_NO_DEVICE);
  NAME(CUDA_ERROR_INVALID_PTX);
  NAME(CUDA_ERROR_LAUNCH_FAILED);
  NAME(CUDA_ERROR_SYSTEM_NOT_READY);
  NAME(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
  NAME(CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE);
  NAME(CUDA_ERROR_OPERATING_SYSTEM);
  NAME(CUDA_ERROR_UNKNOWN);
  return *name = NULL, CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **text) { return *text = "stand-in error", CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *n) { MAY_FAIL; return *n = count, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *d, int i) { return *d = i, i < count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE; }
CUresult cuDeviceGetName(char *s, int n, CUdevice d) { MAY_FAIL; return snprintf(s, n, "%s", cards[d].name), CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t *n, CUdevice d) { MAY_FAIL; return *n = (size_t)cards[d].mib << 20, CUDA_SUCCESS; }
CUresult cuDeviceCanAccessPeer(int *can, CUdevice a, CUdevice b) { MAY_FAIL; return *can = !strcmp(cards[a].name, cards[b].name), CUDA_SUCCESS; }

CUresult cuDeviceGetPCIBusId(char *id, int n, CUdevice d) {
  MAY_FAIL;
  snprintf(id, n, "0000:%02X:00.0", cards[d].bus);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice d) {
  MAY_FAIL;
  memset(uuid->bytes, 0xa0 + cards[d].serial, sizeof uuid->bytes);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice d) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = cards[d].major; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = cards[d].minor; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = cards[d].multiprocessors; break;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: *value = 1500000; return fault("clock");
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = 32; break;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: *value = 1; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: *value = CU_COMPUTEMODE_DEFAULT; break;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: *value = INT32_MAX; break;
    default: *value = 1024;
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice d, unsigned *flags, int *active) { return *flags = *active = 0, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *c, CUdevice d) { MAY_FAIL; return *c = (CUcontext)&cards[d], CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRelease(CUdevice d) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *c) { return *c = current, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext c) { return current = c, CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *d) { return *d = current_card() - cards, CUDA_SUCCESS; }
CUresult cuCtxSynchronize(void) { MAY_FAIL; return CUDA_SUCCESS; }

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total) {
  MAY_FAIL;
  *total = (size_t)current_card()->mib << 20;
  *free_bytes = *total - ((size_t)atoi(setting("STANDIN_USED_MIB", "100")) << 20);
  return CUDA_SUCCESS;
}

static void *reserve(size_t n) {
  return mmap(NULL, n, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static struct { CUdeviceptr start; size_t size; Card *card; } blocks[4096];
static int block_count;

CUresult cuMemAlloc(CUdeviceptr *p, size_t n) {
  MAY_FAIL;
  *p = (CUdeviceptr)reserve(n);
  int i = __sync_fetch_and_add(&block_count, 1);
  blocks[i].start = *p, blocks[i].size = n, blocks[i].card = current_card();
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr p) { return CUDA_SUCCESS; }
CUresult cuMemHostAlloc(void **p, size_t n, unsigned flags) { return *p = reserve(n), CUDA_SUCCESS; }
CUresult cuMemFreeHost(void *p) { return CUDA_SUCCESS; }
CUresult cuMemGetAllocationGranularity(size_t *n, const CUmemAllocationProp *p, CUmemAllocationGranularity_flags f) { return *n = 1 << 21, CUDA_SUCCESS; }
CUresult cuMemCreate(CUmemGenericAllocationHandle *h, size_t n, const CUmemAllocationProp *p, unsigned long long f) { return *h = 1, CUDA_SUCCESS; }
CUresult cuMemAddressReserve(CUdeviceptr *p, size_t n, size_t align, CUdeviceptr at, unsigned long long f) { return cuMemAlloc(p, n); }
CUresult cuMemMap(CUdeviceptr p, size_t n, size_t offset, CUmemGenericAllocationHandle h, unsigned long long f) { return CUDA_SUCCESS; }
CUresult cuMemSetAccess(CUdeviceptr p, size_t n, const CUmemAccessDesc *d, size_t k) { return CUDA_SUCCESS; }

/* Tests read these, to see that a copy was really made. */
size_t standin_bytes_in, standin_bytes_out;

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t n) { MAY_FAIL; return standin_bytes_in += n, memcpy((void *)to, from, n), CUDA_SUCCESS; }

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t n) {
  MAY_FAIL;
  memcpy(to, (void *)from, n);
  standin_bytes_out += n;
  if (atoi(setting("STANDIN_CORRUPT_CARD", "-1")) == current_card()->serial) ((char *)to)[n / 2] ^= 4;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t n, CUstream s) { return cuMemcpyHtoD(to, from, n); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t n, CUstream s) { return cuMemcpyDtoH(to, from, n); }
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s) { return memcpy((void *)to, (void *)from, n), CUDA_SUCCESS; }

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) { return CUDA_SUCCESS; }

/* STANDIN_CORRUPT_PEER is a card that garbles what other cards send it, and reports no error. */
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext there, CUdeviceptr from, CUcontext here, size_t n, CUstream s) {
  memcpy((void *)to, (void *)from, n);
  if (atoi(setting("STANDIN_CORRUPT_PEER", "-1")) == ((Card *)there)->serial) ((char *)to)[n / 2] ^= 4;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr p) {
  for (int i = 0; i < block_count; i++) {
    if (p - blocks[i].start >= blocks[i].size) continue;
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT) return *(Card **)value = blocks[i].card, CUDA_SUCCESS;
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) return *(int *)value = blocks[i].card - cards, CUDA_SUCCESS;
  }
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t n, CUstream s) {
  while (n--) ((unsigned *)to)[n] = value;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *s, unsigned flags) { return *s = malloc(1), CUDA_SUCCESS; }
CUresult cuStreamWaitEvent(CUstream s, CUevent e, unsigned flags) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream s) { return CUDA_SUCCESS; }
CUresult cuStreamIsCapturing(CUstream s, CUstreamCaptureStatus *status) { return *status = CU_STREAM_CAPTURE_STATUS_NONE, CUDA_SUCCESS; }
CUresult cuEventCreate(CUevent *e, unsigned flags) { return *e = malloc(1), CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent e, CUstream s) { return CUDA_SUCCESS; }
CUresult cuEventQuery(CUevent e) { return CUDA_SUCCESS; }

/* PTX goes through NVIDIA's own assembler, for this card. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  MAY_FAIL;
  *module = malloc(1);
  if (!strstr(image, ".version")) return CUDA_SUCCESS;
  char command[4200];
  snprintf(command, sizeof command, "'%s' --gpu-name sm_%d%d -o /dev/null -", getenv("STANDIN_PTXAS"),
           current_card()->major, current_card()->minor);
  FILE *ptxas = popen(command, "w");
  fputs(image, ptxas);
  return pclose(ptxas) ? CUDA_ERROR_INVALID_PTX : CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *f, CUmodule module, const char *name) {
  *f = (CUfunction)(strcmp(name, "triple_plus_index") ? &other_kernel : &probe_kernel);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream s, void **arguments, void **extra) {
  MAY_FAIL;
  if (f != (CUfunction)&probe_kernel || getenv("STANDIN_DEAD")) return CUDA_SUCCESS;
  uint32_t *words = *(uint32_t **)arguments[0];
  for (uint32_t i = 0; i < gx * bx; i++) words[i] = words[i] * 3 + i;
  return CUDA_SUCCESS;
}
