/* A stand-in for gdi32, dxcore, pdh and kernel32. Like Windows, it refuses a buffer of the wrong size. */
#include "stand_in.h"

#define INVALID_PARAMETER ((int32_t)0xC000000D)
typedef uint16_t Wide;
typedef struct { uint32_t low; int32_t high; } Luid;

static void widen(Wide *out, const char *value) { while ((*out++ = (unsigned char)*value++)); }

/* ---- D3DKMT ---- */

typedef struct { uint32_t handle; Luid luid; uint32_t sources; int32_t precise; } Entry;
typedef struct { uint32_t count; Entry *entries; } Listing;
typedef struct { uint32_t handle; int32_t type; void *data; uint32_t size; } Query;
typedef struct { uint64_t video, system, shared; } Sizes;
typedef struct { uint32_t bus, device, function; } Address;
typedef struct { Wide adapter[260], bios[260], dac[260], chip[260]; } Registry;
typedef struct { uint32_t physical, vendor, device, subvendor, subsystem, revision, bus_type; } Ids;
#pragma pack(push, 1)
typedef struct { uint32_t node, engine; Wide name[32]; uint32_t flags; uint8_t gpu_mmu, io_mmu; } Node;
#pragma pack(pop)
typedef struct { uint32_t node, physical; uint64_t hz, max_hz, overclocked_hz; uint32_t mv[3]; uint64_t latency; } Clock;
typedef struct { uint32_t physical; uint64_t memory_hz[3], bandwidth[2]; uint32_t fan, power, heat; uint8_t state; } Heat;

int32_t D3DKMTEnumAdapters2(Listing *listing) {
    if (REFUSES) return INVALID_PARAMETER;
    uint32_t count = number("adapters");
    if (!listing->entries) return listing->count = count + 3, 0; /* Windows first gives an upper bound. */
    if (listing->count < count) return INVALID_PARAMETER;
    for (uint32_t i = 0; i < count; i++) listing->entries[i] = (Entry){0x40000000 + i, {0xAB00 + i, 1}, 1, 0};
    return listing->count = count, 0;
}

#define ANSWER(Type, key) \
    if (query->size != sizeof(Type) || !text("%u " key, i)) return INVALID_PARAMETER; \
    Type *out = query->data

int32_t D3DKMTQueryAdapterInfo(Query *query) {
    uint32_t i = query->handle - 0x40000000;
    char call[32];
    snprintf(call, sizeof call, "query %d", query->type);
    if (refuses(call)) return INVALID_PARAMETER;
    switch (query->type) {
    case 3: { ANSWER(Sizes, "dedicated"); *out = (Sizes){number("%u dedicated", i), 0, number("%u shared", i)}; break; }
    case 6: { ANSWER(Address, "bus"); *out = (Address){number("%u bus", i), 0, 0}; break; }
    case 8: { ANSWER(Registry, "name"); widen(out->adapter, text("%u name", i)); widen(out->bios, "SERIAL"); break; }
    case 15: { ANSWER(uint32_t, "flags"); *out = number("%u flags", i); break; }
    case 18: { ANSWER(uint64_t, "driver"); *out = number("%u driver", i); break; }
    case 31: { ANSWER(Ids, "vendor"); out->vendor = number("%u vendor", i); out->device = 0x744C; break; }
    /* Node 0 copies, node 1 draws and node 2 decodes video. */
    case 25: { ANSWER(Node, "flags"); if (out->node > 2) return INVALID_PARAMETER; out->engine = "\6\1\2"[out->node]; break; }
    case 61: {
        ANSWER(Clock, "hz");
        out->hz = out->node == 1 ? number("%u hz", i) : 111000000;
        out->max_hz = number("%u max_hz", i);
        break;
    }
    case 62: { ANSWER(Heat, "heat"); out->fan = 1200, out->power = 555, out->heat = number("%u heat", i); break; }
    default: return INVALID_PARAMETER;
    }
    return 0;
}

/* ---- DXCore ---- */

typedef struct { uint32_t first; uint16_t second, third; uint8_t rest[8]; } Guid;
typedef struct { void **methods; uint32_t index; } Object;
static const Guid FACTORY = {0x78ee5945, 0xc36e, 0x4b13, {0xa6, 0x69, 0x00, 0x5d, 0xd1, 0x1c, 0x0f, 0x06}};
static const Guid ADAPTER = {0xf0db4c7f, 0xfe5a, 0x42a2, {0xbd, 0x62, 0xf2, 0xa6, 0xcf, 0x6f, 0xc8, 0x3e}};

static int32_t get_property(Object *adapter, uint32_t property, size_t size, uint8_t *out) {
    if (property != 12 || size != 1 || !text("%u integrated", adapter->index)) return INVALID_PARAMETER;
    return *out = number("%u integrated", adapter->index), 0;
}

static int32_t get_adapter_by_luid(Object *factory, const Luid *luid, const Guid *id, Object **out) {
    static void *methods[7] = {[6] = get_property};
    if (memcmp(id, &ADAPTER, sizeof *id) || luid->high != 1) return INVALID_PARAMETER;
    *out = malloc(sizeof **out);
    return **out = (Object){methods, luid->low - 0xAB00}, 0;
}

int32_t DXCoreCreateAdapterFactory(const Guid *id, Object **out) {
    static void *methods[5] = {[4] = get_adapter_by_luid};
    static Object factory = {methods, 0};
    if (REFUSES || memcmp(id, &FACTORY, sizeof *id)) return INVALID_PARAMETER;
    return *out = &factory, 0;
}

/* ---- PDH. A counter's key holds its number of instances, and "PATH N" holds "STATUS VALUE NAME". ---- */

typedef struct { int collections; } Collector;
typedef struct { Collector *collector; char path[200]; } Counter;
typedef struct { Wide *name; struct { uint32_t status; union { int32_t small; double real; }; } value; } Item;
enum { NAME_BYTES = 256 };

uint32_t PdhOpenQueryW(const Wide *source, uintptr_t tag, Collector **out) {
    if (REFUSES) return 0xC0000BDB;
    return *out = calloc(1, sizeof **out), 0;
}

uint32_t PdhAddEnglishCounterW(Collector *collector, const Wide *path, uintptr_t tag, Counter **out) {
    Counter *counter = calloc(1, sizeof *counter);
    for (int i = 0; path[i]; i++) counter->path[i] = path[i];
    if (REFUSES || !text("%s", counter->path)) return 0xC0000BB8;
    counter->collector = collector;
    return *out = counter, 0;
}

uint32_t PdhCollectQueryData(Collector *collector) { return REFUSES ? 0x800007D5 : (collector->collections++, 0); }

uint32_t PdhGetFormattedCounterArrayW(Counter *counter, uint32_t format, uint32_t *size, uint32_t *count, Item *out) {
    int is_rate = strstr(counter->path, "Utilization") || strstr(counter->path, "% Processor Performance");
    if (REFUSES || !(format & 0x200) || counter->collector->collections < 1 + is_rate) return 0xC0000BC6;
    *count = number("%s", counter->path);
    uint32_t needed = *count * (sizeof(Item) + NAME_BYTES);
    if (*size < needed) return *size = needed, 0x800007D2;
    for (uint32_t i = 0; i < *count; i++) {
        const char *line = text("%s %u", counter->path, i);
        char *rest;
        out[i].value.status = strtoul(line ? line : "2 0 gone", &rest, 10);
        out[i].value.real = strtod(rest, &rest);
        if (is_rate && !(format & 0x8000) && out[i].value.real > 100) out[i].value.real = 100;
        out[i].name = (Wide *)((char *)(out + *count) + i * NAME_BYTES);
        widen(out[i].name, rest + 1);
    }
    return 0;
}

/* ---- kernel32 ---- */

typedef struct { uint8_t mains, battery, percent, saver; uint32_t seconds, full_seconds; } Power;

int32_t GetSystemPowerStatus(Power *out) {
    if (REFUSES) return 0;
    return *out = (Power){0, 2, 18, number("saver"), 900, 9000}, 1;
}
