/* A stand-in for Core Foundation, IOKit, IOReport, Metal, the Objective-C runtime and libSystem. Like macOS, it crashes
   when an object is of the wrong type or has been released. The number of live objects is given as process 1's
   footprint, so that a test can see a leak. */
#include <errno.h>
#include <stdbool.h>
#include <time.h>

#include "stand_in.h"

/* ---- Core Foundation ---- */

enum { STRING = 7, DICTIONARY = 18, ARRAY = 19, DATA = 20, NUMBER = 22 };
typedef struct Object {
    int type, references, count;
    char text[256];
    int64_t number;
    double seconds;
    struct Object *items[64];
} Object;
static int64_t live;
const int64_t kCFTypeArrayCallBacks[5];

static Object *make(int type, const char *value) {
    Object *made = calloc(1, sizeof *made);
    made->type = type, made->references = 1, live++;
    snprintf(made->text, sizeof made->text, "%s", value);
    return made;
}
static Object *as(int type, Object *object) {
    if (!object || object->references < 1 || (type && object->type != type)) abort();
    return object;
}
static Object *adopt(Object *holder, Object *item) { return holder->items[holder->count++] = item, holder; }
static Object *retain(Object *object) { return as(0, object)->references++, object; }
static Object *entry(Object *holder, const char *key, Object *value) { return adopt(adopt(holder, make(STRING, key)), value); }
static Object *integer(int64_t value) { Object *made = make(NUMBER, ""); return made->number = value, made; }
static Object **slot(Object *dictionary, const char *key) {
    for (int i = 0; i < as(DICTIONARY, dictionary)->count; i += 2)
        if (!strcmp(dictionary->items[i]->text, key)) return &dictionary->items[i + 1];
    return NULL;
}

void CFRelease(Object *object) {
    if (--as(0, object)->references) return;
    for (int i = 0; i < object->count; i++) CFRelease(object->items[i]);
    live--;
}
uint64_t CFGetTypeID(Object *object) { return as(0, object)->type; }
uint64_t CFStringGetTypeID(void) { return STRING; }
uint64_t CFNumberGetTypeID(void) { return NUMBER; }
uint64_t CFDataGetTypeID(void) { return DATA; }
uint64_t CFArrayGetTypeID(void) { return ARRAY; }
uint64_t CFDictionaryGetTypeID(void) { return DICTIONARY; }
Object *CFStringCreateWithCString(void *allocator, const char *value, uint32_t encoding) { return make(STRING, value); }
bool CFStringGetCString(Object *string, char *out, int64_t size, uint32_t encoding) {
    return encoding == 0x08000100 && snprintf(out, size, "%s", as(STRING, string)->text) < size;
}
bool CFNumberGetValue(Object *value, int64_t type, int64_t *out) { return *out = as(NUMBER, value)->number, type == 4; }
int64_t CFDataGetLength(Object *data) { return as(DATA, data)->number; }
const char *CFDataGetBytePtr(Object *data) { return as(DATA, data)->text; }
int64_t CFArrayGetCount(Object *array) { return as(ARRAY, array)->count; }
Object *CFArrayGetValueAtIndex(Object *array, int64_t place) { return as(ARRAY, array)->items[place]; }
Object *CFArrayCreateMutable(void *allocator, int64_t room, const void *callbacks) {
    return callbacks == kCFTypeArrayCallBacks ? make(ARRAY, "") : NULL;
}
void CFArrayAppendValue(Object *array, Object *item) { adopt(as(ARRAY, array), retain(item)); }
Object *CFDictionaryGetValue(Object *dictionary, Object *key) {
    Object **found = slot(dictionary, as(STRING, key)->text);
    return found ? *found : NULL;
}
void CFDictionarySetValue(Object *dictionary, Object *key, Object *value) {
    Object **found = slot(dictionary, as(STRING, key)->text);
    CFRelease(*found);
    *found = retain(value);
}
Object *CFDictionaryCreateMutableCopy(void *allocator, int64_t room, Object *dictionary) {
    Object *copy = make(DICTIONARY, "");
    for (int i = 0; i < as(DICTIONARY, dictionary)->count; i++) adopt(copy, retain(dictionary->items[i]));
    return copy;
}

/* ---- The I/O registry ---- */

static const char *SERVICES[][2] = {
    {"", ""}, {"AGXAccelerator", "AGXAcceleratorG16X"}, {"AppleARMIODevice", "uart0"}, {"AppleARMIODevice", "pmgr"},
    {"AppleSMC", "AppleSMCInterface"}, {"AppleSMC", "AppleSMCKeysEndpoint"},
};
enum { GPU = 1, POWER_MANAGER = 3, SMC = 5, TASK = 259, CONNECTION = 77 };
static char wanted_class[256];
static uint32_t last_service;

Object *IOServiceMatching(const char *kind) { return make(DICTIONARY, kind); }
int32_t IOServiceGetMatchingServices(uint32_t port, Object *matching, uint32_t *iterator) {
    strcpy(wanted_class, matching->text);
    CFRelease(matching);
    return last_service = 0, *iterator = 9, REFUSES;
}
uint32_t IOIteratorNext(uint32_t iterator) {
    while (iterator == 9 && ++last_service <= SMC)
        if (!strcmp(SERVICES[last_service][0], wanted_class)) return last_service;
    return 0;
}
int32_t IORegistryEntryGetName(uint32_t service, char *name) { return strncpy(name, SERVICES[service][1], 128), 0; }
int32_t IOObjectRelease(uint32_t object) { return 0; }

Object *IORegistryEntryCreateCFProperty(uint32_t service, Object *key, void *allocator, uint32_t options) {
    const char *name = as(STRING, key)->text;
    if (REFUSES || !text("%s", name)) return NULL;
    if (service == POWER_MANAGER) {
        Object *data = make(DATA, "");
        for (char *rest = (char *)text("%s", name); *rest; data->number += 8)
            memcpy(data->text + data->number, (uint32_t[]){strtoul(rest, &rest, 10), 800}, 8);
        return data;
    }
    if (service != GPU) return NULL;
    int model_type = text("model is data") ? DATA : STRING;
    if (!strcmp(name, "model")) return make(model_type, text("model"));
    Object *value = integer(number("%s", name));
    if (strcmp(name, "PerformanceStatistics")) return value;
    return entry(entry(make(DICTIONARY, ""), "Renderer Utilization %", integer(7)), "Device Utilization %", value);
}

/* ---- The SMC. "smc N" holds the Nth key's name, and "smc NAME" its value. ---- */

typedef struct {
    uint32_t key;
    struct { uint8_t major, minor, build, reserved; uint16_t release; } version;
    struct { uint16_t version, length; uint32_t cpu, gpu, memory; } limits;
    struct { uint32_t size, type; uint8_t attributes; } kind;
    uint8_t result, status, command;
    uint32_t place;
    uint8_t value[32];
} Message;

static uint32_t code(const char *name) { return name[0] << 24 | name[1] << 16 | name[2] << 8 | name[3]; }
uint32_t mach_task_self(void) { return TASK; }
int32_t IOServiceOpen(uint32_t service, uint32_t task, uint32_t type, uint32_t *connection) {
    return *connection = CONNECTION, REFUSES || service != SMC || task != TASK ? 0xE00002C1 : 0;
}
int32_t IOConnectCallStructMethod(uint32_t connection, uint32_t method, Message *in, size_t size, Message *out, size_t *room) {
    if (REFUSES || connection != CONNECTION || method != 2 || size != sizeof *in || *room != sizeof *out) return 0xE00002C2;
    char name[5] = {in->key >> 24, in->key >> 16, in->key >> 8, in->key};
    if (in->command == 8) return out->key = code(text("smc %u", in->place)), 0;
    const char *value = text("smc %s", name);
    if (!value) return out->result = 132, 0;
    bool is_float = strpbrk(value, ".n");
    if (in->command == 9) return out->kind.size = 4, out->kind.type = code(is_float ? "flt " : "ui32"), 0;
    if (in->command != 5 || in->kind.size != 4) abort();
    if (is_float) memcpy(out->value, &(float){strtof(value, NULL)}, 4);
    else memcpy(out->value, &(uint32_t){__builtin_bswap32(whole(value))}, 4);
    return 0;
}

/* ---- IOReport. "GROUP/SUBGROUP N" holds the Nth channel's name. "unit NAME", "rate NAME" (in units a second) and
   "state NAME N" (its name and its share of the time) describe a channel. ---- */

static Object *listing(Object *channels) { return entry(make(DICTIONARY, ""), "IOReportChannels", channels); }
static Object *label(Object *channel, const char *value) {
    if (!value) return NULL;
    Object *string = make(STRING, value);
    return adopt(as(DICTIONARY, channel), string), string;
}

Object *IOReportCopyChannelsInGroup(Object *group, Object *subgroup, uint64_t a, uint64_t b, uint64_t c) {
    if (REFUSES) return NULL;
    Object *channels = make(ARRAY, "");
    for (const char *name; (name = text("%s/%s %d", group->text, subgroup ? subgroup->text : "", channels->count));)
        adopt(channels, make(DICTIONARY, name));
    return listing(channels);
}
void *IOReportCreateSubscription(void *a, Object *channels, Object **subscribed, uint64_t b, void *c) {
    return REFUSES ? NULL : (*subscribed = retain(channels));
}
Object *IOReportCreateSamples(void *subscription, Object *channels, void *a) {
    if (REFUSES || subscription != channels) return NULL;
    struct timespec t;
    Object *sample = listing(retain(*slot(channels, "IOReportChannels")));
    clock_gettime(CLOCK_MONOTONIC, &t);
    return sample->seconds = t.tv_sec + t.tv_nsec / 1e9, sample;
}
Object *IOReportCreateSamplesDelta(Object *earlier, Object *later, void *a) {
    Object *gains = make(ARRAY, ""), *channels = *slot(later, "IOReportChannels");
    for (int i = 0; i < channels->count; i++) {
        adopt(gains, make(DICTIONARY, channels->items[i]->text));
        gains->items[i]->seconds = later->seconds - as(DICTIONARY, earlier)->seconds;
    }
    return listing(gains);
}
Object *IOReportChannelGetChannelName(Object *channel) { return label(channel, channel->text); }
Object *IOReportChannelGetUnitLabel(Object *channel) { return label(channel, text("unit %s", channel->text)); }
int64_t IOReportSimpleGetIntegerValue(Object *channel, int32_t a) { return number("rate %s", channel->text) * channel->seconds; }
int32_t IOReportStateGetCount(Object *channel) {
    int32_t count = 0;
    while (text("state %s %d", channel->text, count)) count++;
    return count;
}
Object *IOReportStateGetNameForIndex(Object *channel, int32_t place) {
    return label(channel, strchr(text("state %s %d", channel->text, place), ' ') + 1);
}
int64_t IOReportStateGetResidency(Object *channel, int32_t place) { return number("state %s %d", channel->text, place); }

/* ---- libSystem ---- */

int sysctlbyname(const char *name, void *out, size_t *size, void *replacement, size_t replacement_size) {
    if (REFUSES || replacement || !text("%s", name)) return errno = ENOENT, -1;
    if (strstr(name, "string")) return *size = 1 + snprintf(out, *size, "%s", text("%s", name)), 0;
    *size = strcmp(name, "hw.memsize") ? 4 : 8;
    return memcpy(out, &(uint64_t){number("%s", name)}, *size), 0;
}
uint32_t notify_register_check(const char *name, int32_t *token) {
    return *token = 5, REFUSES || strcmp(name, "com.apple.system.thermalpressurelevel");
}
uint32_t notify_get_state(int32_t token, uint64_t *state) { return *state = number("thermal"), REFUSES || token != 5; }

typedef struct { uint8_t id[16]; uint64_t times[2], wakes[2], pageins, wired, resident, footprint, start, end; } Usage;

int proc_pid_rusage(int pid, int flavour, Usage *out) {
    if (REFUSES || flavour) return errno = EPERM, -1;
    if (pid != 1 && !text("footprint %d", pid)) return errno = text("foreign %d", pid) ? EPERM : ESRCH, -1;
    return *out = (Usage){.resident = 1, .footprint = pid == 1 ? (uint64_t)live : number("footprint %d", pid)}, 0;
}

/* ---- Objective-C and Metal. An object is the name of the one message that it knows. ---- */

void *objc_getClass(const char *name) { return strcmp(name, "NSProcessInfo") ? NULL : "processInfo"; }
char *sel_registerName(const char *name) { return strdup(name); }
void *MTLCopyAllDevices(void) { return REFUSES ? NULL : "firstObject"; }

uint64_t objc_msgSend(const char *known, const char *message, const char *argument) {
    if (!strcmp(message, "respondsToSelector:")) return !strcmp(known, argument) && !refuses(argument);
    if (strcmp(known, message) || refuses(message)) abort();
    if (!strcmp(message, "processInfo")) return (uintptr_t) "isLowPowerModeEnabled";
    if (!strcmp(message, "firstObject")) return (uintptr_t) "recommendedMaxWorkingSetSize";
    return number("%s", message);
}
