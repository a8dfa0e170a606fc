/* A stand-in for libnvidia-ml. Every call reads the file named by NVML_SCRIPT, whose lines are
   "CARD KEY VALUE". A key that is absent answers "not supported". */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7 };
typedef unsigned long long u64;
typedef struct { unsigned version, sensor; int value; } Temperature;
typedef struct { u64 total, free, used; } Memory;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory2;
typedef struct { unsigned pid; u64 used; unsigned instance, compute_instance; } Process;
typedef struct { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; } Sample;

static int look(void *card, const char *key, u64 *value) {
    FILE *file = fopen(getenv("NVML_SCRIPT"), "r");
    int index, result = NOT_SUPPORTED;
    char name[64];
    u64 number;
    while (file && fscanf(file, "%d %63s %llu", &index, name, &number) == 3)
        if (index + 1 == (intptr_t)card && !strcmp(name, key)) *value = number, result = SUCCESS;
    if (file) fclose(file);
    return result;
}

static int small(void *card, const char *key, unsigned *out) {
    u64 value = 0;
    int result = look(card, key, &value);
    *out = value;
    return result;
}

static int users(void *card, const char *kind, unsigned *count, Process *out) {
    unsigned found = 0;
    for (;; found++) {
        char pid_key[64], used_key[64];
        u64 pid, used;
        snprintf(pid_key, sizeof pid_key, "%s_pid%u", kind, found);
        snprintf(used_key, sizeof used_key, "%s_used%u", kind, found);
        if (look(card, pid_key, &pid) || look(card, used_key, &used)) break;
        if (out && found < *count) out[found] = (Process){pid, used, 0, 0};
    }
    int result = found > *count ? INSUFFICIENT_SIZE : SUCCESS;
    *count = found;
    return result;
}

int nvmlInitWithFlags(unsigned flags) { unsigned error; small(0, "init_error", &error); return error; }
int nvmlDeviceGetCount_v2(unsigned *count) { return small(0, "count", count); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **card) { *card = (void *)(intptr_t)(index + 1); return SUCCESS; }
int nvmlDeviceGetName(void *card, char *name, unsigned size) { snprintf(name, size, "NVIDIA GeForce RTX 3090"); return SUCCESS; }
int nvmlDeviceGetTemperatureV(void *card, Temperature *out) { return small(card, "temp", (unsigned *)&out->value); }
int nvmlDeviceGetTemperature(void *card, int sensor, unsigned *out) { return small(card, "old_temp", out); }
int nvmlDeviceGetClockInfo(void *card, int clock, unsigned *out) { return small(card, "clock", out); }
int nvmlDeviceGetMaxClockInfo(void *card, int clock, unsigned *out) { return small(card, clock == 2 ? "memory_clock" : "max_clock", out); }
int nvmlDeviceGetMemoryBusWidth(void *card, unsigned *out) { return small(card, "bus_width", out); }
int nvmlDeviceGetCurrentClocksEventReasons(void *card, u64 *out) { return look(card, "reasons", out); }
int nvmlDeviceGetCurrentClocksThrottleReasons(void *card, u64 *out) { return look(card, "old_reasons", out); }
int nvmlDeviceGetUtilizationRates(void *card, unsigned *out) { return small(card, "busy", out); }
int nvmlDeviceGetPowerUsage(void *card, unsigned *out) { return small(card, "power", out); }
int nvmlDeviceGetEnforcedPowerLimit(void *card, unsigned *out) { return small(card, "power_limit", out); }
int nvmlDeviceGetProcessUtilization(void *card, Sample *out, unsigned *count, u64 since) {
    Process found[16];
    unsigned listed = 16;
    if (users(card, "load", &listed, found) || !listed) return NOT_SUPPORTED;
    for (unsigned i = 0; out && i < listed; i++) out[i] = (Sample){found[i].pid, since, found[i].used};
    *count = listed;
    return out ? SUCCESS : INSUFFICIENT_SIZE;
}
int nvmlDeviceGetMemoryInfo_v2(void *card, Memory2 *out) { return look(card, "total", &out->total) | look(card, "used", &out->used); }
int nvmlDeviceGetMemoryInfo(void *card, Memory *out) { return look(card, "total", &out->total) | look(card, "old_used", &out->used); }
int nvmlDeviceGetComputeRunningProcesses_v3(void *card, unsigned *count, Process *out) { return users(card, "compute", count, out); }
int nvmlDeviceGetGraphicsRunningProcesses_v3(void *card, unsigned *count, Process *out) { return users(card, "graphics", count, out); }
