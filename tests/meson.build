cmocka = dependency('cmocka', required: false, disabler: true)
zlib = dependency('zlib', required: false, disabler: true)

# What only the tests need. `make` leaves it out; `ninja test-programs` builds it.
test_programs = []

# Each is unit/NAME.c, and test_units.py runs it.
units = [
  'gzip',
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

alias_target('test-programs', test_programs)
