/* Every rank sends a block to every other, and checks each byte that it gets. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCK = 100000 };

static unsigned char byte(int from, int to, int at)
{
	return from * 31 + to * 7 + at * 13 + (at >> 8);
}

int main(int argc, char **argv)
{
	int rank, size, wrong = 0, all_wrong;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	unsigned char *out = calloc(size, BLOCK), *in = calloc(size, BLOCK);
	if (!out || !in)
		MPI_Abort(MPI_COMM_WORLD, 1);
	for (int at = 0; at < size * BLOCK; at++)
		out[at] = byte(rank, at / BLOCK, at % BLOCK);
	MPI_Alltoall(out, BLOCK, MPI_BYTE, in, BLOCK, MPI_BYTE, MPI_COMM_WORLD);
	for (int at = 0; at < size * BLOCK; at++)
		wrong += in[at] != byte(at / BLOCK, rank, at % BLOCK);
	MPI_Allreduce(&wrong, &all_wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks, %d wrong bytes\n", size, all_wrong);
	MPI_Finalize();
	return all_wrong != 0;
}
