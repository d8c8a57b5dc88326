/* What a GPU should give, from its facts. Each is NAN where that is not known. */
#pragma once

#include "base/json.h"

double cores_per_processor(json_object *gpu);
/* Bytes a second, read and written. */
double rated_memory(json_object *gpu);
/* Operations a second at the highest clock: in fp32, and in fp16 with sums in fp32. */
double rated_single(json_object *gpu);
double rated_half(json_object *gpu);
/* Bytes a second, one way, of one NVLink. */
double rated_nvlink(json_object *gpu);
