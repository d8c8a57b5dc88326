heavy_sources += files(
  'builder.c',
  'fixup.c',
  'inventory.c',
  'layer.c',
  'pack.c',
  'record.c',
  'share.c',
  'tar.c',
  'unpack.c',
  'verify.c',
  'write.c',
  'writers.c',
)
