core_sources += files(
  'driver.c',
  'gpus.c',
  'host.c',
  'loader_cache.c',
  'nvml.c',
  'version.c',
)
