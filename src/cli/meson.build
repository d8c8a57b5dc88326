cli_sources = files(
  'arguments.c',
  'help.c',
  'main.c',
  'output.c',
)

# One file a command, in the program that commands.def names for it.
gpubox_sources = cli_sources + files(
  'version.c',
)

gpubox_images_sources = cli_sources + files(
)
