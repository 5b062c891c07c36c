#include "cpu/parallel.h"
#include "cpu/simd.h"
