/* libcuda: modules, and the kernels and variables in them. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

/* The caller may free the image, so Python keeps its PTX under the module's address. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  MAY_FAIL;
  NEEDS_A_CONTEXT;
  CUmodule loaded = malloc(1);
  CUresult status = call_python("load_module", (void *[]){loaded, (void *)image});
  return *module = status ? NULL : loaded, status;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
  for (unsigned i = 0; i < count; i++)
    if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ||
        options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
      values[i] = 0;
  return cuModuleLoadData(module, image);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  *function = NULL;
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  CUfunction kernel = calloc(1, sizeof *kernel);
  kernel->image = module;
  kernel->name = strdup(name);
  kernel->most_shared_bytes = DEFAULT_SHARED_BYTES;
  int is_in_the_module = call_python("find_kernel", (void *[]){kernel});
  REQUIRE(is_in_the_module, CUDA_ERROR_NOT_FOUND);
  return *function = kernel, 0;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
  return call_python("find_global", (void *[]){module, (void *)name, address, size});
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return *value = function->most_threads, 0;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return *value = function->most_shared_bytes, 0;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return *value = 32, 0;
    default: return *value = 0, 0;
  }
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  MAY_FAIL;
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  REQUIRE(value <= limits_of(current_card()).block_shared_kib << 10, CUDA_ERROR_INVALID_VALUE);
  return function->most_shared_bytes = value, 0;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int size,
                                                     size_t shared_bytes) {
  REQUIRE(size > 0, CUDA_ERROR_INVALID_VALUE);
  Limits limits = limits_of(current_card());
  *blocks = limits.threads / size < limits.blocks ? limits.threads / size : limits.blocks;
  if (*blocks * shared_bytes > limits.shared_kib << 10)
    *blocks = (limits.shared_kib << 10) / shared_bytes;
  return CUDA_SUCCESS;
}

DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuFuncSetCacheConfig)
