core_sources += files(
  'choice.c',
  'compat.c',
  'devices.c',
  'files.c',
  'libraries.c',
  'machine.c',
  'plan.c',
  'request.c',
  'require.c',
)
