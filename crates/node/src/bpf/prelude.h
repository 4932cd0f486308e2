/* What every BPF program here needs, so that none depends on libbpf's headers. */

#include <linux/bpf.h>

#define SECTION(name) __attribute__((section(name), used))
/* The loader links no calls between functions. */
#define INLINE static inline __attribute__((always_inline))

/* A map's definition in the form that needs no BTF. */
struct map {
	__u32 type, key_size, value_size, capacity, flags;
};

#define MAP(name, type, key, value, capacity, flags) \
	struct map SECTION("maps") name = { type, sizeof(key), sizeof(value), capacity, flags }

static void *(*const map_lookup)(struct map *map, const void *key) =
	(void *)BPF_FUNC_map_lookup_elem;
static long (*const map_update)(struct map *map, const void *key, const void *value, __u64 flags) =
	(void *)BPF_FUNC_map_update_elem;
static long (*const map_delete)(struct map *map, const void *key) =
	(void *)BPF_FUNC_map_delete_elem;

char terms[] SECTION("license") = "Dual MIT/GPL";
