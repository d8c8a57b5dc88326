#pragma once

#define TOOLKIT_SETTINGS "/etc/nvidia-container-runtime/config.toml"
