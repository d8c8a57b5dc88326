project(
  'gpubox',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 0.61',
  default_options: ['warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
if not cc.version().version_compare(cc.get_id() == 'clang' ? '>= 22' : '>= 16')
  error('gpubox needs GCC 16 or Clang 22; name one with CC=')
endif

add_project_arguments(
  '-std=gnu23', # not through c_std, since Debian's Meson does not know it
  '-D_GNU_SOURCE',
  '-DGPUBOX_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wconversion',
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wno-missing-field-initializers',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-Wwrite-strings',
    '-fstack-protector-strong',
    '-ffunction-sections',
    '-fdata-sections',
  ),
  language: 'c',
)
add_project_link_arguments('-Wl,-z,relro,-z,now', '-Wl,--gc-sections', language: 'c')

includes = include_directories('src')
dl = cc.find_library('dl', required: false)
core_dependencies = [dependency('json-c'), dependency('threads')]

# Loading these takes longer than starting a container, so only gpubox-tools links them.
heavy_dependencies = [
  dependency('libarchive'),
  dependency('libcrypto'),
  dependency('libcurl'),
  dependency('libisal'),
  dependency('liblz4'),
  dependency('libssl'),
  dependency('libzstd'),
  dependency('squashfuse', include_type: 'system'),
  dependency('yaml-0.1'),
]

# Each folder adds its files to these lists.
core_sources = [] # need only libc and json-c
heavy_sources = [] # need heavy_dependencies

subdir('src/base')
subdir('src/host')
subdir('src/store')
subdir('src/stream')
subdir('src/layer')
subdir('src/image')
subdir('src/registry')
subdir('src/gpu')
subdir('src/sandbox')
subdir('src/launcher')
subdir('src/engine')
subdir('src/doctor')
subdir('src/check')
subdir('src/selftest')
subdir('src/setup')
subdir('src/build')

core_library = static_library(
  'core',
  core_sources,
  include_directories: [includes, include_directories('src/sandbox')], # for its generated header
  dependencies: core_dependencies,
)
core = declare_dependency(
  link_with: core_library,
  include_directories: includes,
  dependencies: core_dependencies,
)
heavy = declare_dependency(
  link_with: static_library('heavy', heavy_sources, dependencies: [core, heavy_dependencies]),
  dependencies: [core, heavy_dependencies],
)

subdir('src/cli')

# Loading even the C library is a tenth of a container's start, so gpubox is linked statically where
# the distribution has the archives for that.
static_link = ['-static-pie', '-ljson-c']
is_static = get_option('static').allowed() and get_option('b_sanitize') == 'none' and cc.links(
  '#include <json-c/json.h>\nint main(void) { return json_object_put(0); }',
  args: static_link,
  name: 'a static program',
)
gpubox = executable(
  'gpubox',
  gpubox_sources,
  dependencies: is_static ? core.partial_dependency(compile_args: true, includes: true) : core,
  objects: is_static ? core_library.extract_all_objects(recursive: false) : [],
  link_args: is_static ? static_link : [],
  install: true,
)
executable(
  'gpubox-driver',
  driver_sources,
  dependencies: [core, dl],
  install: true,
  install_dir: 'libexec/gpubox',
)
executable(
  'gpubox-tools',
  gpubox_tools_sources,
  c_args: '-DTOOLS_PROGRAM',
  dependencies: heavy,
  install: true,
  install_dir: 'libexec/gpubox',
)

# The name under which engines call gpubox as their runtime.
run_command('ln', '-sf', 'gpubox', meson.current_build_dir() / 'gpubox-runtime', check: true)
install_symlink('gpubox-runtime', pointing_to: 'gpubox', install_dir: get_option('bindir'))
subdir('packaging')
subdir('packaging/completions')
if not meson.is_cross_build()
  meson.add_install_script('scripts/install-manual', gpubox.full_path(), get_option('mandir'))
endif

configure_file(
  input: 'packaging/allow-user-namespaces',
  output: 'allow-user-namespaces',
  copy: true,
  install: true,
  install_dir: 'libexec/gpubox',
  install_mode: 'rwxr-xr-x',
)

executable(
  'gpubox-selftest',
  worker_sources,
  dependencies: portable,
  override_options: 'b_sanitize=none',
  install: true,
  install_dir: 'libexec/gpubox',
)
executable('hello', 'src/hello/hello.c', dependencies: portable, override_options: 'b_sanitize=none')

subdir('tests')
