/* A stand-in libcudart, which lets TensorFlow create its device. Launches succeed and do nothing. */
#include <cuda_runtime_api.h>

#include "standin.h"

static __thread int device;

cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDevice(int *d) { return *d = device, cudaSuccess; }
cudaError_t cudaSetDevice(int d) { return device = d, cudaSuccess; }
cudaError_t cudaFree(void *p) { return cudaSuccess; }
cudaError_t cudaGetLastError(void) { return cudaSuccess; }
cudaError_t cudaPeekAtLastError(void) { return cudaSuccess; }
const char *cudaGetErrorString(cudaError_t code) { return "stand-in error"; }

cudaError_t cudaGetDeviceCount(int *n) {
  Card cards[MAX_CARDS];
  return *n = visible_cards(cards), cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *p, int d) {
  Card cards[MAX_CARDS];
  visible_cards(cards);
  memset(p, 0, sizeof *p);
  p->major = cards[d].major;
  p->minor = cards[d].minor;
  p->multiProcessorCount = cards[d].multiprocessors;
  p->maxThreadsPerBlock = p->maxThreadsPerMultiProcessor = 1024;
  p->warpSize = 32;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *f, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t s) {
  MAY_FAIL;
  return cudaSuccess;
}
