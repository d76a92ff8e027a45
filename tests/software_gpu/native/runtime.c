/* libcudart, on top of libcuda. Their statuses have the same numbers. */
#include <cuda_runtime_api.h>
#include <string.h>

#include "driver.h"

/* nvcc registers each kernel under the address of a host function. TensorFlow has thousands. */
enum { TABLE_SIZE = 1 << 18 };
static struct Registered {
  const void *host_function, *image;
  const char *name;
  CUfunction kernel;
  uint64_t loaded_on; /* a bit for each card */
} table[TABLE_SIZE];

static struct Registered *registered(const void *host_function) {
  size_t place = (size_t)host_function / 16 % TABLE_SIZE;
  while (table[place].host_function && table[place].host_function != host_function)
    place = (place + 1) % TABLE_SIZE;
  return &table[place];
}

void **__cudaRegisterFatBinary(void **wrapper) { return &wrapper[1]; }

void __cudaRegisterFunction(void **image, const void *host_function, char *unused, char *name) {
  *registered(host_function) = (struct Registered){host_function, *image, name};
}

/* Unlike the driver, the runtime takes the first card's context for a thread that has none. */
static int enter_a_context(void) { return has_context() ? 0 : cudaSetDevice(0); }

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *kernel, const void *host_function) {
  int status = enter_a_context();
  if (status) return status;
  struct Registered *entry = registered(host_function);
  if (!entry->host_function) not_implemented("a kernel that was never registered");
  uint64_t card = 1ULL << current_card();
  if (!(entry->loaded_on & card)) {
    CUmodule module;
    status = cuModuleLoadFatBinary(&module, entry->image);
    if (!status && !entry->kernel)
      status = cuModuleGetFunction(&entry->kernel, module, entry->name);
    if (status) return status;
    __sync_fetch_and_or(&entry->loaded_on, card);
  }
  return *kernel = entry->kernel, cudaSuccess;
}

static __thread cudaLaunchConfig_t pushed;
static __thread cudaError_t last_error;

int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  return pushed = (cudaLaunchConfig_t){grid, block, shared, stream}, 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
  *grid = pushed.gridDim, *block = pushed.blockDim;
  return *shared = pushed.dynamicSmemBytes, *stream = pushed.stream, 0;
}

cudaError_t cudaLaunchKernel(const void *host_function, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream) {
  CUfunction kernel;
  int status = cudaGetFuncBySymbol(&kernel, host_function);
  if (!status)
    status = cuLaunchKernel(kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared,
                            stream, arguments, NULL);
  return status ? last_error = status : cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *c, const void *function, void **values) {
  return cudaLaunchKernel(function, c->gridDim, c->blockDim, values, c->dynamicSmemBytes,
                          c->stream);
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }
cudaError_t cudaGetLastError(void) { return __sync_lock_test_and_set(&last_error, cudaSuccess); }
const char *cudaGetErrorString(cudaError_t status) { return "software GPU error"; }
cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, 0; }
cudaError_t cudaDriverGetVersion(int *version) { return (int)cuDriverGetVersion(version); }
cudaError_t cudaGetDeviceCount(int *count) { return (int)(cuInit(0) ?: cuDeviceGetCount(count)); }
cudaError_t cudaGetDevice(int *device) { return (int)cuCtxGetDevice(device); }

cudaError_t cudaSetDevice(int device) {
  CUcontext context;
  return (int)(cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, device) ?: cuCtxSetCurrent(context));
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
  return (int)cuDeviceGetAttribute(value, (int)attribute, device);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *p, int device) {
  memset(p, 0, sizeof *p);
  cuDeviceGetName(p->name, sizeof p->name, device);
  cuDeviceTotalMem(&p->totalGlobalMem, device);
#define READ(field, name) cudaDeviceGetAttribute((int *)&p->field, cudaDevAttr##name, device)
  READ(major, ComputeCapabilityMajor);
  READ(minor, ComputeCapabilityMinor);
  READ(multiProcessorCount, MultiProcessorCount);
  READ(maxThreadsPerBlock, MaxThreadsPerBlock);
  READ(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
  READ(warpSize, WarpSize);
  READ(sharedMemPerBlock, MaxSharedMemoryPerBlock);
  for (int axis = 0; axis < 3; axis++) {
    READ(maxGridSize[axis], MaxGridDimX + axis);
    READ(maxThreadsDim[axis], MaxBlockDimX + axis);
  }
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function) {
  /* Only the fields that every CUDA 12 has: the caller's structure may be an older, shorter one. */
  memset(attributes, 0, offsetof(struct cudaFuncAttributes, clusterDimMustBeSet));
  CUfunction kernel;
  int status = cudaGetFuncBySymbol(&kernel, function);
  if (status) return last_error = status;
  attributes->maxThreadsPerBlock = kernel->most_threads;
  attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion = 90;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *function, enum cudaFuncAttribute attribute,
                                 int value) {
  CUfunction kernel;
  int status = cudaGetFuncBySymbol(&kernel, function);
  return status ?: (int)cuFuncSetAttribute(kernel, (int)attribute, value);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *blocks, const void *function, int size, size_t shared, unsigned flags) {
  return (int)cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, NULL, size, shared);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *most) {
  return (int)cuCtxGetStreamPriorityRange(least, most);
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t call, void *data,
                                  unsigned flags) {
  return call(stream, cudaSuccess, data), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice)
    REQUIRE(is_reachable((CUdeviceptr)to, size), cudaErrorInvalidValue);
  if (kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice)
    REQUIRE(is_reachable((CUdeviceptr)from, size), cudaErrorInvalidValue);
  return memmove(to, from, size), cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
  return (int)cuMemsetD8Async((CUdeviceptr)to, value, size, stream);
}

cudaError_t cudaFree(void *address) { return address ? (int)cuMemFree((CUdeviceptr)address) : 0; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return (int)wait_for_the_card(__func__); }

DOES_NOTHING(__cudaRegisterFatBinaryEnd)
DOES_NOTHING(__cudaRegisterVar)
DOES_NOTHING(cudaStreamQuery)
DOES_NOTHING(__cudaUnregisterFatBinary)
