core_sources += files('command.c', 'judge.c', 'link.c', 'number.c', 'ratings.c', 'results.c', 'session.c', 'transport.c')

# The worker and hello run inside images, which have the C library and perhaps nothing else.
portable_link = ['-Wl,--push-state,--no-as-needed,-l:libdl.so.2,--pop-state']
portable_link += cc.get_supported_link_arguments('-Wl,-z,nopack-relative-relocs')
foreach name : ['__libc_start_main', 'dlerror', 'dlopen', 'dlsym']
  portable_link += '-Wl,--wrap=' + name
endforeach

portable = declare_dependency(
  link_with: static_library(
    'portable',
    files(
      '../base/alloc.c',
      '../base/buffer.c',
      '../base/error.c',
      '../base/strlist.c',
      '../base/text.c',
      'worker/cuda.c',
      'worker/gpu.c',
      'worker/library.c',
      'worker/old_glibc.c',
      'worker/pattern.c',
    ),
    include_directories: includes,
    override_options: 'b_sanitize=none',
  ),
  include_directories: includes,
  link_args: portable_link,
)

worker_sources = files(
  'worker/allreduce.c',
  'worker/bandwidth.c',
  'worker/burn.c',
  'worker/cublas.c',
  'worker/device.c',
  'worker/main.c',
  'worker/matmul.c',
  'worker/meeting.c',
  'worker/memory.c',
  'worker/nccl.c',
  'worker/product.c',
  'worker/record.c',
  'worker/sensors.c',
  'worker/settings.c',
  'worker/streams.c',
)
