/* A stand-in for NVIDIA's management library. It has three GPUs, not in the order of their PCI
 * addresses, and the caller may not open the second. The signatures are those of nvml.h. */
#include <stdio.h>

typedef struct {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} pci_info;

typedef struct {
    const char *name;
    unsigned bus, minor;
} gpu;

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NO_PERMISSION };

static gpu gpus[] = {
    {"Tesla V100-PCIE-16GB", 0xc1, 200},
    {"NVIDIA H100 80GB HBM3", 0x81, 201},
    {"NVIDIA A100-SXM4-80GB", 0x07, 202},
};
static int users;

int nvmlInit_v2(void) { return users++, SUCCESS; }
int nvmlShutdown(void) { return users--, SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { return users ? (*count = 3, SUCCESS) : UNINITIALIZED; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, gpu **device) {
    if (index > 2) return INVALID_ARGUMENT;
    return index == 1 ? NO_PERMISSION : (*device = &gpus[index], SUCCESS);
}

int nvmlDeviceGetName(gpu *device, char *name, unsigned length) {
    return snprintf(name, length, "%s", device->name), SUCCESS;
}

int nvmlDeviceGetUUID(gpu *device, char *uuid, unsigned length) {
    return snprintf(uuid, length, "GPU-%08x-0000", device->bus), SUCCESS;
}

int nvmlDeviceGetMinorNumber(gpu *device, unsigned *minor) { return *minor = device->minor, SUCCESS; }
int nvmlDeviceGetPciInfo_v3(gpu *device, pci_info *pci) { return *pci = (pci_info){.bus = device->bus}, SUCCESS; }

int nvmlDeviceGetCpuAffinity(gpu *device, unsigned words, unsigned long *cpus) {
    while (words--) cpus[words] = device->bus == 0x07 ? ~0UL : 0;
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(gpu *device, unsigned rates[2]) {
    return device->bus == 0x07 ? (rates[0] = 73, rates[1] = 5, SUCCESS) : NOT_SUPPORTED;
}
