core_sources += files(
  'driver.c',
  'generation.c',
  'gpus.c',
  'host.c',
  'loader_cache.c',
  'nvml.c',
  'version.c',
)
