/* libnvidia-ml. A query that a card's description does not answer is "not supported". */
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

#define CARD ((int)(long)device - 1)
/* `error` is what a card that is lost, or needs a reset, answers to every query of its state. */
#define NEEDS(key)                                                  \
  MAY_FAIL;                                                         \
  if (reading(CARD, "error")) return reading(CARD, "error");        \
  if (!is_described(CARD, "nvml." key) && !changed(CARD, key)) return NVML_ERROR_NOT_SUPPORTED
#define ANSWER(into, key) NEEDS(key); return *into = reading(CARD, key), NVML_SUCCESS

/* Whether "after_load" has another value for this key, and a load has come. */
static int changed(int card, const char *key) {
  char name[80];
  snprintf(name, sizeof name, "nvml.after_load.%s", key);
  return is_described(card, name) && was_loaded();
}

static long reading(int card, const char *key) {
  char name[80];
  snprintf(name, sizeof name, changed(card, key) ? "nvml.after_load.%s" : "nvml.%s", key);
  return number(card, name);
}

nvmlReturn_t nvmlInit_v2(void) { return described_failure(__func__); }
nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }
const char *nvmlErrorString(nvmlReturn_t status) { return "software GPU error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size) {
  return text(WHOLE_MACHINE, "driver", version, size), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
  MAY_FAIL;
  return *count = number(WHOLE_MACHINE, "cards"), NVML_SUCCESS;
}

/* Backwards, since NVML need not number the cards as CUDA does. */
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
  MAY_FAIL;
  long place = number(WHOLE_MACHINE, "cards") - index;
  return *device = (nvmlDevice_t)place, reading(place - 1, "handle_error");
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvmlDevice_t *device) {
  return *device = (nvmlDevice_t)strtol(strchr(id, ':') + 1, NULL, 16), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
  MAY_FAIL;
  return text(CARD, is_described(CARD, "nvml.name") ? "nvml.name" : "name", name, size), 0;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
  MAY_FAIL;
  return snprintf(uuid, size, "GPU-%1$x%1$x-%1$x-%1$x-%1$x-%1$x%1$x%1$x", (0xa0 + CARD) * 0x101), 0;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
  MAY_FAIL;
  return snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", CARD + 1), 0;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
  MAY_FAIL;
  memory->total = (number(CARD, "nvml.memory_mib") ?: number(CARD, "memory_mib")) << 20;
  memory->used = (number(CARD, "memory_mib") << 20) - free_bytes(CARD);
  return memory->free = memory->total - memory->used, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *processes) {
  MAY_FAIL;
  User users[MOST_PROCESSES + 1];
  unsigned room = *count;
  *count = users_of(CARD, users);
  if (is_described(CARD, "holder_pid"))
    users[(*count)++] = (User){number(CARD, "holder_pid"), number(CARD, "used_mib") << 20};
  if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (unsigned i = 0; i < *count; i++)
    processes[i] = (nvmlProcessInfo_t){users[i].pid, users[i].bytes};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *now, unsigned *pending) {
  NEEDS("mig_slices");
  return *now = *pending = NVML_DEVICE_MIG_ENABLE, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *n) { return *n = 7, 0; }

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *slice) {
  return *slice = device, index < number(CARD, "nvml.mig_slices") ? 0 : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimit(nvmlDevice_t device, unsigned *milliwatts) {
  NEEDS("power_limit_w");
  return *milliwatts = 1000 * number(CARD, "nvml.power_limit_w"), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t device, unsigned *milliwatts) {
  NEEDS("default_power_limit_w");
  return *milliwatts = 1000 * number(CARD, "nvml.default_power_limit_w"), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryBusWidth(nvmlDevice_t device, unsigned *bits) {
  ANSWER(bits, "bus_bits");
}

nvmlReturn_t nvmlDeviceGetVirtualizationMode(nvmlDevice_t device, nvmlGpuVirtualizationMode_t *is) {
  ANSWER(is, "virtualization");
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *mhz) {
  if (type == NVML_CLOCK_MEM) { ANSWER(mhz, "memory_clock_mhz"); }
  ANSWER(mhz, "clock_mhz");
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned *celsius) {
  ANSWER(celsius, "celsius");
}

/* `throttle_at_times` is for one reading in five, as while a clock changes. */
nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *bits) {
  static int readings;
  if (++readings % 5 == 0 && is_described(CARD, "nvml.throttle_at_times")) {
    ANSWER(bits, "throttle_at_times");
  }
  ANSWER(bits, "throttle");
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device,
                                                       unsigned long long *bits) {
  return nvmlDeviceGetCurrentClocksEventReasons(device, bits);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned *lanes) {
  ANSWER(lanes, "most_lanes");
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *lanes) {
  ANSWER(lanes, "lanes");
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned *generation) {
  NEEDS("lanes");
  return *generation = 4, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t since, unsigned long long *count) {
  NEEDS("ecc_uncorrected");
  /* Errors in a card's earlier life say nothing of it now. */
  if (since != NVML_VOLATILE_ECC) return *count = 99 + reading(CARD, "ecc_gained"), NVML_SUCCESS;
  int corrected = type == NVML_MEMORY_ERROR_TYPE_CORRECTED;
  return *count = reading(CARD, corrected ? "ecc_corrected" : "ecc_uncorrected"), 0;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected,
                                       unsigned *uncorrected, unsigned *pending, unsigned *failed) {
  *uncorrected = *pending = reading(CARD, "repair_pending");
  *failed = reading(CARD, "repair_failed");
  ANSWER(corrected, "remapped_rows");
}

nvmlReturn_t nvmlDeviceGetRetiredPages(nvmlDevice_t device, nvmlPageRetirementCause_t cause,
                                       unsigned *count, unsigned long long *pages) {
  NEEDS("retired_pages");
  unsigned room = *count;
  *count = cause ? 0 : number(CARD, "nvml.retired_pages");
  return room < *count ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t device, nvmlEnableState_t *is) {
  return *is = reading(CARD, "repair_pending"), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerSource(nvmlDevice_t device, nvmlPowerSource_t *source) {
  ANSWER(source, "on_battery");
}

nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t device, nvmlEnableState_t *mode) {
  return *mode = reading(CARD, "persistence_mode"), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
  static int asked;
  if (asked++ < reading(CARD, "readings_while_clearing")) return rates->gpu = 100, NVML_SUCCESS;
  ANSWER(&rates->gpu, "busy_percent");
}

nvmlReturn_t nvmlDeviceGetGridLicensableFeatures_v4(nvmlDevice_t device,
                                                    nvmlGridLicensableFeatures_t *all) {
  all->isGridLicenseSupported = all->licensableFeaturesCount = 1;
  ANSWER(&all->gridLicensableFeatures->featureState, "licensed");
}

/* TensorFlow asks for other fields, about NVLink, and gets no answer. */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values) {
  if (values->fieldId != NVML_FI_DEV_GET_GPU_RECOVERY_ACTION) return NVML_ERROR_NOT_SUPPORTED;
  int known = is_described(CARD, "nvml.recovery_action") || changed(CARD, "recovery_action");
  values->nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
  values->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
  return values->value.uiVal = reading(CARD, "recovery_action"), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *on) {
  NEEDS("nvlinks");
  if (link >= reading(CARD, "nvlinks")) return NVML_ERROR_INVALID_ARGUMENT;
  return *on = link >= reading(CARD, "nvlinks_down"), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *fabric) {
  fabric->status = reading(CARD, "fabric_status");
  ANSWER(&fabric->state, "fabric_state");
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *fabric) {
  if (number(WHOLE_MACHINE, "driver") < 550) return NVML_ERROR_FUNCTION_NOT_FOUND;
  if (fabric->version != (2 << 24 | sizeof(nvmlGpuFabricInfo_v2_t)))
    return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  fabric->status = reading(CARD, "fabric_status");
  fabric->healthMask = reading(CARD, "fabric_health");
  ANSWER(&fabric->state, "fabric_state");
}
