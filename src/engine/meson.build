heavy_sources += files('cdi_read.c')
