core_sources += files('buildah.c') # for prune
heavy_sources += files(
  'changes.c',
  'dockerfile.c',
  'dockerfile_format.c',
  'handover.c',
  'instructions.c',
  'owners.c',
  'provided.c',
  'stamp.c',
  'syntax.c',
  'upper.c',
  'volumes.c',
  'words.c',
)
