core_sources += files(
  'collect.c',
  'container.c',
  'image.c',
  'item.c',
  'names.c',
  'platform.c',
  'reference.c',
  'store.c',
  'usage.c',
  'volume.c',
)
