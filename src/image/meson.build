heavy_sources += files(
  'archive.c',
  'documents.c',
  'import.c',
  'load.c',
  'manifest.c',
  'save.c',
  'transfer.c',
  'unsquash.c',
  'verify.c',
)
