core_sources += files(
  'driver.c',
  'generation.c',
  'gpus.c',
  'host.c',
  'loader_cache.c',
  'nvml.c',
  'owner.c',
  'systemd.c',
  'version.c',
)

driver_sources = files('driver_main.c', 'driver_nvml.c')
