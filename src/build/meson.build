core_sources += files('buildah.c') # for prune
heavy_sources += files(
  'changes.c',
  'dockerfile.c',
  'handover.c',
  'instructions.c',
  'owners.c',
  'provided.c',
  'upper.c',
  'words.c',
)
