/* An MPI program. Each rank passes 8 MiB round a ring and checks them. Two ranks that are given a
 * named pipe each then measure the link between them, once for every byte that comes through. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

constexpr int LARGE = 8 << 20;
/* At LARGE, two bare jobs differ by more than the gap that is sought. */
constexpr int TIMED = 1 << 20;

static char sent[LARGE], received[LARGE];

/* Seconds one way: the best of several batches, which leaves out the machine's noise. */
static double ping_pong(int rank, int size, int rounds)
{
    double best = 1e9;

    for (int batch = 0; batch < 3; batch++) {
        double start = MPI_Wtime();

        for (int round = 0; round < 2 * rounds; round++) {
            if (round % 2 == rank)
                MPI_Send(sent, size, MPI_CHAR, !rank, 0, MPI_COMM_WORLD);
            else
                MPI_Recv(received, size, MPI_CHAR, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }

        double seconds = (MPI_Wtime() - start) / (2 * rounds);
        best = seconds < best ? seconds : best;
    }
    return best;
}

/* Between turns the ranks sleep, which leaves their cores to another job. */
static void measure_in_turns(int rank, const char *pipe)
{
    FILE *turns = fopen(pipe, "r");

    if (!turns)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    while (getc(turns) != EOF) {
        double latency = ping_pong(rank, 8, 2000), large = ping_pong(rank, TIMED, 16);

        if (rank == 0)
            printf("%g %g\n", latency, TIMED / large);
        fflush(stdout);
    }
    fclose(turns);
}

int main(int argc, char **argv)
{
    int rank, size;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    int before = (rank + size - 1) % size;
    memset(sent, rank + 1, LARGE);
    MPI_Sendrecv(sent, LARGE, MPI_CHAR, (rank + 1) % size, 0, received, LARGE, MPI_CHAR, before, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (size_t i = 0; i < LARGE; i++)
        if (received[i] != before + 1)
            return EXIT_FAILURE;
    if (argc == 1)
        printf("rank %d of %d\n", rank, size);
    else
        measure_in_turns(rank, argv[1 + rank]);
    return MPI_Finalize();
}
