heavy_sources += files(
  'block_finder.c',
  'compress.c',
  'crc.c',
  'decompress.c',
  'digest.c',
  'guess.c',
  'gunzip.c',
  'gzip.c',
  'queue.c',
  'stream.c',
  'threads.c',
  'zstd.c',
)
