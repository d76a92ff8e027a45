/* libcuda: memory and copies. Device memory is host memory, counted against its card's size. */
#include <string.h>
#include <sys/mman.h>

#include "driver.h"

enum { GRANULE = 2 << 20, MOST_BLOCKS = 1 << 16 };

typedef struct {
  CUdeviceptr start;
  size_t size;
  CUcontext owner;
  int on_host;
} Block;
static Block blocks[MOST_BLOCKS];
static int block_count;

/* Pages cost nothing until they are touched, so a card may be larger than the host. */
static CUdeviceptr reserve(size_t size, int on_host) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  CUdeviceptr start = (CUdeviceptr)mmap(NULL, size + GRANULE, PROT_READ | PROT_WRITE, flags, -1, 0);
  Block *block = &blocks[__sync_fetch_and_add(&block_count, 1) % MOST_BLOCKS];
  *block = (Block){(start + GRANULE - 1) & -(CUdeviceptr)GRANULE, size, NULL, on_host};
  cuCtxGetCurrent(&block->owner);
  return block->start;
}

static Block *block_at(CUdeviceptr address) {
  for (int i = 0; i < block_count && i < MOST_BLOCKS; i++)
    if (address - blocks[i].start < blocks[i].size) return &blocks[i];
  return NULL;
}

int is_reachable(CUdeviceptr address, size_t size) {
  Block *block = block_at(address);
  return !size || (block && size <= block->start + block->size - address);
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  MAY_FAIL;
  NEEDS_A_CONTEXT;
  static long asked;
  *free = free_bytes(current_card()) - (asked++ * number(current_card(), "others_take_mib") << 20);
  return *total = number(current_card(), "memory_mib") << 20, 0;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  MAY_FAIL;
  NEEDS_A_CONTEXT;
  REQUIRE(size > 0, CUDA_ERROR_INVALID_VALUE);
  if (!claim(current_card(), size)) return CUDA_ERROR_OUT_OF_MEMORY;
  return *address = reserve(size, 0), 0;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  block_at(address)->size = 0;
  return munmap((void *)address, size);
}

CUresult cuMemFree(CUdeviceptr address) {
  Block *block = block_at(address);
  REQUIRE(block && block->start == address && !block->on_host, CUDA_ERROR_INVALID_VALUE);
  claim(block->owner->card, -block->size);
  return cuMemAddressFree(address, block->size);
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
  NEEDS_A_CONTEXT;
  return *address = (void *)reserve(size, 1), 0;
}

CUresult cuMemFreeHost(void *address) {
  Block *block = block_at((CUdeviceptr)address);
  REQUIRE(block && block->on_host, CUDA_ERROR_INVALID_VALUE);
  return cuMemAddressFree(block->start, block->size);
}

/* Virtual memory. A reserved range is usable at once; only the handle's size is counted. */
CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags flags) {
  return *size = GRANULE, 0;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr at,
                             unsigned long long flags) {
  REQUIRE(size % 4096 == 0 && flags == 0, CUDA_ERROR_INVALID_VALUE);
  return *address = reserve(size, 0), 0;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
  REQUIRE(size > 0 && size % GRANULE == 0 && flags == 0, CUDA_ERROR_INVALID_VALUE);
  if (!claim(current_card(), size)) return CUDA_ERROR_OUT_OF_MEMORY;
  return *handle = size * MOST_CARDS + current_card(), 0;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return claim(handle % MOST_CARDS, -(handle / MOST_CARDS)), 0;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  REQUIRE(address % GRANULE == 0 && size % GRANULE == 0, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(offset == 0 && flags == 0, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(size <= handle / MOST_CARDS && is_reachable(address, size), CUDA_ERROR_INVALID_VALUE);
  return described_failure(__func__);
}

DOES_NOTHING(cuMemSetAccess)
DOES_NOTHING(cuMemUnmap)

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  Block *block = block_at(address);
  if (!block) return CUDA_ERROR_INVALID_VALUE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return *(CUcontext *)value = block->owner, 0;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return *(int *)value = block->owner->ordinal, 0;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return *(int *)value = block->on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE, 0;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

/* Tests read these, to see that a copy was really made. */
size_t bytes_to_device, bytes_to_host;

/* A machine that only compiles leaves large buffers untouched, so that they cost the host nothing.
 * Small ones may hold sizes and addresses, which the host reads back. */
static int is_left_alone(size_t size) {
  return size > 1 << 20 && number(WHOLE_MACHINE, "compiles_only");
}

/* A card that is described with `garbles.<way>` flips one bit, and reports no error. */
static CUresult copy(void *to, const void *from, size_t size, int card, const char *way) {
  if (is_left_alone(size)) return CUDA_SUCCESS;
  memmove(to, from, size);
  if (size && is_described(card, way)) ((char *)to)[size / 2] ^= 4;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
  MAY_FAIL;
  NEEDS_A_CONTEXT;
  REQUIRE(is_reachable(to, size), CUDA_ERROR_INVALID_VALUE);
  bytes_to_device += size;
  account_for_a_copy(size);
  return copy((void *)to, from, size, current_card(), "garbles.to_device");
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
  MAY_FAIL;
  NEEDS_A_CONTEXT;
  REQUIRE(is_reachable(from, size), CUDA_ERROR_INVALID_VALUE);
  wait_for_the_card("");
  bytes_to_host += size;
  account_for_a_copy(size);
  return copy(to, (void *)from, size, current_card(), "garbles.to_host");
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  return cuMemcpyHtoD(to, from, size);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  return cuMemcpyDtoH(to, from, size);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  REQUIRE(is_reachable(to, size) && is_reachable(from, size), CUDA_ERROR_INVALID_VALUE);
  return copy((void *)to, (void *)from, size, current_card(), "garbles.within");
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext there, CUdeviceptr from, CUcontext here,
                           size_t size, CUstream stream) {
  REQUIRE(is_reachable(to, size) && is_reachable(from, size), CUDA_ERROR_INVALID_VALUE);
  return copy((void *)to, (void *)from, size, there->card, "garbles.from_peer");
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  REQUIRE(is_reachable(to, count), CUDA_ERROR_INVALID_VALUE);
  if (!is_left_alone(count)) memset((void *)to, value, count);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  REQUIRE(to % 4 == 0 && is_reachable(to, 4 * count), CUDA_ERROR_INVALID_VALUE);
  if (is_left_alone(4 * count)) return CUDA_SUCCESS;
  while (count--) ((unsigned *)to)[count] = value;
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return cuMemsetD8Async(to, value, count, NULL);
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return cuMemsetD32Async(to, value, count, NULL);
}
