/* Integrates 4 / (1 + x^2) from 0 to 1, with the slices dealt out among the ranks. */
#include <mpi.h>
#include <stdio.h>

enum { SLICES = 1000000 };

int main(int argc, char **argv)
{
	int rank, size;
	double own = 0, pi;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int slice = rank; slice < SLICES; slice += size) {
		double x = (slice + 0.5) / SLICES;
		own += 4 / (1 + x * x) / SLICES;
	}
	MPI_Reduce(&own, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks make pi %.6f\n", size, pi);
	return MPI_Finalize();
}
