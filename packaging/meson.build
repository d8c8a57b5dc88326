install_data(
  'gpubox-cdi.path',
  'gpubox-cdi.service',
  install_dir: 'lib/systemd/system',
)
install_data('71-gpubox-cdi.rules', install_dir: 'lib/udev/rules.d')
