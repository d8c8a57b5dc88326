/* Why a GPU runs below its highest clock, as NVML's bits. */
#pragma once

enum throttle {
    THROTTLE_SETTING = 0x2,
    THROTTLE_POWER_CAP = 0x4,
    THROTTLE_HARDWARE = 0x8,
    THROTTLE_HEAT = 0x20 | 0x40,
    THROTTLE_POWER_BRAKE = 0x80,
    /* A healthy GPU under full load runs at its power cap. */
    HARMFUL_THROTTLES = THROTTLE_HARDWARE | THROTTLE_HEAT | THROTTLE_POWER_BRAKE
};
