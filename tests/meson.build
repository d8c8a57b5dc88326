cmocka = dependency('cmocka', required: false, disabler: true)
zlib = dependency('zlib', required: false, disabler: true)

# What only the tests need. `make` leaves it out; `ninja test-programs` builds it.
test_programs = []

# Each is unit/NAME.c, and test_units.py runs it.
units = [
  'gzip',
  'loader_cache',
  'parsers',
  'selftest',
  'text',
]
foreach name : units
  test_programs += executable(
    'unit-' + name,
    'unit' / name + '.c',
    dependencies: [heavy, cmocka, zlib],
    build_by_default: false,
  )
endforeach

# These run inside containers, which have no sanitizer's library.
test_programs += executable(
  'probe',
  'mocks/probe.c',
  link_args: '-static',
  dependencies: dependency('threads'),
  override_options: 'b_sanitize=none',
  build_by_default: false,
)
mocks = {}
foreach name, soname : {
  'cuda': 'libcuda.so.1',
  'cublas': 'libcublas.so.12',
  'nccl': 'libnccl.so.2',
  'nvidia-ml': 'libnvidia-ml.so.1',
  'sensors': 'libnvidia-ml.so.1',
  'faults': 'libfaults.so',
  'trap': 'libtrap.so.1',
}
  mock = shared_library(
    name + '-mock',
    'mocks' / name + '.c',
    name == 'cuda' ? 'mocks/kernels.c' : [],
    c_args: ['-Wno-missing-prototypes', '-O3'],
    include_directories: includes,
    link_args: '-Wl,-soname,' + soname,
    link_with: name in ['cublas', 'nccl'] ? mocks['cuda'] : [],
    override_options: 'b_sanitize=none',
    build_by_default: false,
  )
  mocks += {name: mock}
  test_programs += mock
endforeach

# The tests build it with each MPI's own compiler. This tells the linter how.
executable(
  'exchange',
  'mocks/exchange.c',
  dependencies: dependency('ompi-c', required: false, disabler: true, include_type: 'system'),
  build_by_default: false,
)

subdir('fuzz')
alias_target('test-programs', test_programs)
