heavy_sources += files(
  'auth.c',
  'credentials.c',
  'download.c',
  'http.c',
  'pull.c',
  'registry.c',
  'settings.c',
)
