/* Preloaded, this slows a program down until the file $LINGER_UNTIL exists: each rank naps before
 * every barrier and broadcast. The program's own messages go on, and a test has time to act. */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

static void linger(void)
{
	static useconds_t nap = 1000;

	/* Each nap is longer than the last, so a fast machine cannot outrun a slow test. */
	for (useconds_t slept = 0; slept < nap && access(getenv("LINGER_UNTIL"), F_OK); slept += 1000)
		usleep(1000);
	if (nap < 60000000)
		nap += nap / 8;
}

int MPI_Barrier(MPI_Comm ranks)
{
	linger();
	return PMPI_Barrier(ranks);
}

int MPI_Bcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm ranks)
{
	linger();
	return PMPI_Bcast(data, count, type, root, ranks);
}
