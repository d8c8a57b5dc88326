core_sources += files(
  'cdi_write.c',
  'char_links.c',
  'configure.c',
  'device_cgroup.c',
  'hook.c',
  'nvidia_names.c',
  'oci.c',
  'settings_file.c',
  'shim.c',
  'toolkit.c',
)
heavy_sources += files('cdi_read.c')
