heavy_sources += files('stream.c')
