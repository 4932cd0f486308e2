/*
 * Counts what the sockets of each step send and receive. Run scripts/bpf after any change.
 *
 * Both programs are attached to a node's cgroup, two levels above its steps'. bpf.rs reads these
 * structures as arrays of 64-bit words. The number in the programs' names is that layout's version.
 */

#include "bpf/prelude.h"

#define PASS 1
#define LOOPBACK_INDEX 1
#define DEEPEST_LEVEL 64
#define SLOT_BITS 10
/* No cgroup has this id. */
#define CHANGING_HANDS (~0ull)
/* ETH_P_IP, in network order. */
#define PROTOCOL_IPV4 0x0008

static __u64 (*const ancestor_cgroup)(struct __sk_buff *skb, int level) =
	(void *)BPF_FUNC_skb_ancestor_cgroup_id;

enum direction { SENT, RECEIVED };

struct count {
	__u64 bytes, packets;
};

struct flow {
	struct count of[2];
};

struct node {
	__u64 cgroup;
	/* Found here, because a cgroup namespace hides it from the agent. */
	__u64 step_level;
};

struct step {
	/* A packet is counted once, for speed: the step's total is this and its peers' flows. */
	struct flow unsplit;
	struct flow loopback;
	/* How many places in peer_order have been given out, and how many may be. */
	__u64 peer_count, peer_limit;
};

/* IPv4 is mapped into IPv6. */
struct address {
	__u64 halves[2];
};

struct peer {
	__u64 step;
	struct address address;
};

/* What a peer carried is this flow and that of its slot, if the slot is its own. */
struct entry {
	struct flow flow;
	__u64 slot;
};

/* One cache line. */
struct slot {
	struct peer owner;
	struct flow flow;
	__u64 padding;
};

struct place {
	__u64 step, index;
};

MAP(node, BPF_MAP_TYPE_ARRAY, __u32, struct node, 1, 0);
/* By cgroup id. Only the agent adds entries, so a total never depends on there being room. */
MAP(steps, BPF_MAP_TYPE_HASH, __u64, struct step, 16384, BPF_F_NO_PREALLOC);
/* The agent sets the capacity of these two. */
MAP(peers, BPF_MAP_TYPE_HASH, struct peer, struct entry, 1, BPF_F_NO_PREALLOC);
/* Lets the agent find one step's peers without looking at any other's. */
MAP(peer_order, BPF_MAP_TYPE_HASH, struct place, struct address, 1, BPF_F_NO_PREALLOC);
/*
 * Spares a packet the hash table: a lookup here is compiled inline. A slot goes to the first peer
 * that maps to it, until that one's step is forgotten. The flag aligns the array to a page.
 */
MAP(slots, BPF_MAP_TYPE_ARRAY, __u32, struct slot, 1 << SLOT_BITS, BPF_F_MMAPABLE);

/* The step's cgroup, even if the socket's is further down. */
INLINE __u64 step_of(struct __sk_buff *skb)
{
	__u32 only = 0;
	struct node *here = map_lookup(&node, &only);

	if (!here)
		return 0;
	if (!here->step_level) {
#pragma nounroll
		for (int level = 0; level < DEEPEST_LEVEL; level++) {
			if (ancestor_cgroup(skb, level) == here->cgroup) {
				here->step_level = level + 2;
				break;
			}
		}
	}
	return ancestor_cgroup(skb, here->step_level);
}

INLINE int read_peer(struct __sk_buff *skb, enum direction direction, struct address *address)
{
	__u32 *header = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;

	if (skb->protocol == PROTOCOL_IPV4) {
		if (header + 5 > end)
			return 0;
		address->halves[1] = (__u64)header[direction == SENT ? 4 : 3] << 32 | 0xffff0000;
		return 1;
	}
	if (header + 10 > end)
		return 0;
	header += direction == SENT ? 6 : 2;
	address->halves[0] = (__u64)header[1] << 32 | header[0];
	address->halves[1] = (__u64)header[3] << 32 | header[2];
	return 1;
}

INLINE __u32 slot_of(struct peer *peer)
{
	__u64 golden_ratio = 0x9e3779b97f4a7c15;

	return (peer->step * golden_ratio + (peer->address.halves[1] >> 32)) * golden_ratio >>
	       (64 - SLOT_BITS);
}

INLINE struct flow *flow_in_slot(struct peer *peer)
{
	__u32 index = slot_of(peer);
	struct slot *slot = map_lookup(&slots, &index);

	if (!slot || slot->owner.step != peer->step ||
	    slot->owner.address.halves[0] != peer->address.halves[0] ||
	    slot->owner.address.halves[1] != peer->address.halves[1])
		return 0;
	return &slot->flow;
}

INLINE void claim_slot(struct peer *peer)
{
	__u32 index = slot_of(peer);
	struct slot *slot = map_lookup(&slots, &index);
	__u64 owner = slot ? slot->owner.step : CHANGING_HANDS;

	if (!slot || owner == CHANGING_HANDS || map_lookup(&steps, &owner) ||
	    __sync_val_compare_and_swap(&slot->owner.step, owner, CHANGING_HANDS) != owner)
		return;
	slot->owner.address = peer->address;
	slot->flow = (struct flow){};
	__sync_lock_test_and_set(&slot->owner.step, peer->step);
}

INLINE struct flow *flow_in_table(struct peer *peer)
{
	/* The flow is the entry's first member. */
	return map_lookup(&peers, peer);
}

/* A peer gets its place first, so that nothing is ever counted where the agent would not look. */
INLINE struct flow *add_peer(struct step *step, struct peer *peer)
{
	struct entry nothing = { .slot = slot_of(peer) };
	struct place place = { .step = peer->step };

	if (step->peer_count >= step->peer_limit)
		return 0;
	place.index = __sync_fetch_and_add(&step->peer_count, 1);
	if (place.index >= step->peer_limit ||
	    map_update(&peer_order, &place, &peer->address, BPF_ANY))
		return 0;
	/* This fails if the map is full, or if another CPU has just added the peer. */
	if (map_update(&peers, peer, &nothing, BPF_NOEXIST))
		map_delete(&peer_order, &place);
	else
		claim_slot(peer);
	return flow_in_table(peer);
}

INLINE void add(struct count *count, struct __sk_buff *skb)
{
	/* The hook sees a buffer before it is cut into packets, or after they were joined. */
	__u32 packets = skb->gso_segs;

	__sync_fetch_and_add(&count->bytes, skb->len);
	__sync_fetch_and_add(&count->packets, packets ? packets : 1);
}

INLINE int account(struct __sk_buff *skb, enum direction direction, __u32 interface)
{
	struct peer peer = { .step = step_of(skb) };
	int has_peer = interface != LOOPBACK_INDEX && read_peer(skb, direction, &peer.address);
	struct flow *flow = has_peer ? flow_in_slot(&peer) : 0;

	if (!flow && has_peer)
		flow = flow_in_table(&peer);
	if (!flow) {
		struct step *step = map_lookup(&steps, &peer.step);

		if (!step)
			return PASS;
		if (has_peer)
			flow = add_peer(step, &peer);
		if (!flow)
			flow = interface == LOOPBACK_INDEX ? &step->loopback : &step->unsplit;
	}
	add(&flow->of[direction], skb);
	return PASS;
}

SECTION("cgroup_skb/egress") int drover_sent_1(struct __sk_buff *skb)
{
	return account(skb, SENT, skb->ifindex);
}

SECTION("cgroup_skb/ingress") int drover_recv_1(struct __sk_buff *skb)
{
	return account(skb, RECEIVED, skb->ingress_ifindex);
}
