/* A client of libpmi2. Each rank prints its rank and size, what the next rank has put, what the
 * first rank on its node has put, and the process mapping. */
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(call) if ((call) != PMI2_SUCCESS) { fprintf(stderr, "failed: %s\n", #call); return 1; }

int main(void)
{
	char job[256], key[64], value[1024], leader[1024], mapping[1024];
	int spawned, size, rank, app, length, found;

	MUST(PMI2_Init(&spawned, &size, &rank, &app));
	MUST(PMI2_Job_GetId(job, sizeof job));
	MUST(PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, sizeof mapping, &found));
	sprintf(key, "key-%d", rank);
	sprintf(value, "from=%d", rank);
	MUST(PMI2_KVS_Put(key, value));
	if (atoi(getenv("SLURM_LOCALID")) == 0)
		MUST(PMI2_Info_PutNodeAttr("leader", value));
	MUST(PMI2_Info_GetNodeAttr("leader", leader, sizeof leader, &found, 1));
	MUST(PMI2_KVS_Fence());
	sprintf(key, "key-%d", (rank + 1) % size);
	MUST(PMI2_KVS_Get(job, PMI2_ID_NULL, key, value, sizeof value, &length));
	printf("%d/%d %s %s %s\n", rank, size, value, leader, mapping);
	MUST(PMI2_Finalize());
	return 0;
}
