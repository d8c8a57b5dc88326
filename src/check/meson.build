heavy_sources += files(
  'check.c',
  'fatbin.c',
  'frameworks.c',
  'judged.c',
  'listing.c',
  'loader.c',
  'rules_code.c',
  'rules_libraries.c',
  'rules_surroundings.c',
  'survey.c',
)
