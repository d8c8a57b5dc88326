has_fuzzer = '-fsanitize=fuzzer-no-link' in get_option('c_args')

foreach name : [
  'challenge',
  'fatbin',
  'gpus',
  'inflate',
  'loader_cache',
  'record',
  'reference',
  'requirement',
  'toml',
  'unpack',
]
  test_programs += executable(
    name,
    has_fuzzer ? [name + '.c'] : [name + '.c', 'replay.c'],
    link_args: has_fuzzer ? ['-fsanitize=fuzzer'] : [],
    dependencies: [heavy, zlib],
    build_by_default: false,
  )
endforeach
