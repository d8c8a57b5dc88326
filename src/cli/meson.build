cli_sources = files(
  'arguments.c',
  'held_image.c',
  'help.c',
  'main.c',
  'other_names.c',
  'output.c',
  'output_file.c',
)

# One file a command, in the program that commands.def names for it.
gpubox_sources = cli_sources + files(
  'cdi_generate.c',
  'configure.c',
  'df.c',
  'export.c',
  'hook.c',
  'images.c',
  'inspect.c',
  'listing.c',
  'prune.c',
  'ps.c',
  'rm.c',
  'rmi.c',
  'run.c',
  'run_options.c',
  'runtime.c',
  'tag.c',
  'version.c',
)

gpubox_tools_sources = cli_sources + files(
  'cdi_list.c',
  'check.c',
  'doctor.c',
  'findings.c',
  'load.c',
  'login.c',
  'logout.c',
  'progress.c',
  'pull.c',
  'save.c',
  'submit_file.c',
  'verify.c',
)
