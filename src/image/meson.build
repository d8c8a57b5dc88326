heavy_sources += files(
  'archive.c',
  'import.c',
  'load.c',
  'manifest.c',
  'save.c',
  'transfer.c',
  'unsquash.c',
  'verify.c',
)
