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
/* ETH_P_IP, in network order. */
#define PROTOCOL_IPV4 0x0008

static long (*const load_bytes)(struct __sk_buff *skb, __u32 offset, void *to, __u32 length) =
	(void *)BPF_FUNC_skb_load_bytes;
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
	__u32 words[4];
};

struct peer {
	__u64 step;
	struct address address;
};

struct place {
	__u64 step, index;
};

MAP(node, BPF_MAP_TYPE_ARRAY, __u32, struct node, 1, 0);
/* By cgroup id. Only the agent adds entries, so a total never depends on there being room. */
MAP(steps, BPF_MAP_TYPE_HASH, __u64, struct step, 16384, BPF_F_NO_PREALLOC);
/* The agent sets the capacity of these two. */
MAP(peers, BPF_MAP_TYPE_HASH, struct peer, struct flow, 1, BPF_F_NO_PREALLOC);
/* Lets the agent find one step's peers without looking at any other's. */
MAP(peer_order, BPF_MAP_TYPE_HASH, struct place, struct address, 1, BPF_F_NO_PREALLOC);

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

INLINE long read_peer(struct __sk_buff *skb, enum direction direction, struct address *address)
{
	if (skb->protocol != PROTOCOL_IPV4)
		return load_bytes(skb, direction == SENT ? 24 : 8, address, 16);
	address->words[2] = 0xffff0000;
	return load_bytes(skb, direction == SENT ? 16 : 12, &address->words[3], 4);
}

/* A peer gets its place first, so that nothing is ever counted where the agent would not look. */
INLINE struct flow *add_peer(struct step *step, struct peer *peer)
{
	struct flow nothing = {};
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
	return map_lookup(&peers, peer);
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
	int has_peer = interface != LOOPBACK_INDEX && !read_peer(skb, direction, &peer.address);
	struct flow *flow = has_peer ? map_lookup(&peers, &peer) : 0;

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
