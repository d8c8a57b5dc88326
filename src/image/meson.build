heavy_sources += files()
