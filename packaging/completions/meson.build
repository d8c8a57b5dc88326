install_data('gpubox', install_dir: get_option('datadir') / 'bash-completion/completions')
install_data('gpubox.fish', install_dir: get_option('datadir') / 'fish/vendor_completions.d')
install_data('_gpubox', install_dir: get_option('datadir') / 'zsh/site-functions')
