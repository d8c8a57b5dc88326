core_sources += files(
  'alloc.c',
  'buffer.c',
  'edit.c',
  'error.c',
  'file.c',
  'json.c',
  'process.c',
  'remove.c',
  'strlist.c',
  'text.c',
  'tree.c',
)
