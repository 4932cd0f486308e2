/* A client of libpmix. Each rank fences with those of its own parity alone, and prints what the
 * next rank has put, which therefore has to be fetched. It runs its first argument once it has
 * started, and its second before it finalizes. */
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(call) if ((call) != PMIX_SUCCESS) { fprintf(stderr, "failed: %s\n", #call); return 1; }

int main(int argc, char **argv)
{
	pmix_proc_t me, other, alike[64];
	pmix_value_t *size, *theirs, mine = { .type = PMIX_UINT32 };
	size_t count = 0;

	MUST(PMIx_Init(&me, NULL, 0));
	if (argc > 1)
		MUST(system(argv[1]));
	other = me;
	other.rank = PMIX_RANK_WILDCARD;
	MUST(PMIx_Get(&other, PMIX_JOB_SIZE, NULL, 0, &size));
	mine.data.uint32 = 100 + me.rank;
	MUST(PMIx_Put(PMIX_GLOBAL, "number", &mine));
	MUST(PMIx_Commit());
	for (other.rank = me.rank % 2; other.rank < size->data.uint32; other.rank += 2)
		alike[count++] = other;
	MUST(PMIx_Fence(alike, count, NULL, 0));
	other.rank = (me.rank + 1) % size->data.uint32;
	MUST(PMIx_Get(&other, "number", NULL, 0, &theirs));
	printf("%u %u\n", me.rank, theirs->data.uint32);
	MUST(PMIx_Fence(NULL, 0, NULL, 0));
	if (argc > 2)
		MUST(system(argv[2]));
	MUST(PMIx_Finalize(NULL, 0));
	return 0;
}
