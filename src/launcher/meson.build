core_sources += files('distributed.c', 'job.c', 'mpi.c', 'rank.c', 'submit.c')
