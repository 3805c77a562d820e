/* What the loader and a model's library each have a copy of. */
#ifndef TERRACE_COMMON_H
#define TERRACE_COMMON_H

#include <time.h>

#include "terrace.h"

typedef struct {
  const char *name;
  int64_t bytes;
} terrace_dtype_facts;

static inline terrace_dtype_facts terrace_facts_of(int64_t dtype) {
  static const terrace_dtype_facts FACTS[] = {
      [0] = {"an unsupported type", 0},
      [TERRACE_BOOL] = {"bool", 1},
      [TERRACE_INT8] = {"int8", 1},
      [TERRACE_INT16] = {"int16", 2},
      [TERRACE_INT32] = {"int32", 4},
      [TERRACE_INT64] = {"int64", 8},
      [TERRACE_UINT8] = {"uint8", 1},
      [TERRACE_UINT16] = {"uint16", 2},
      [TERRACE_UINT32] = {"uint32", 4},
      [TERRACE_UINT64] = {"uint64", 8},
      [TERRACE_FLOAT16] = {"float16", 2},
      [TERRACE_BFLOAT16] = {"bfloat16", 2},
      [TERRACE_FLOAT32] = {"float32", 4},
      [TERRACE_FLOAT64] = {"float64", 8},
      [TERRACE_INT4] = {"int4", 1},
      [TERRACE_UINT4] = {"uint4", 1},
      [TERRACE_INT2] = {"int2", 1},
      [TERRACE_UINT2] = {"uint2", 1},
      [TERRACE_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1},
      [TERRACE_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 1},
      [TERRACE_FLOAT8_E5M2] = {"float8_e5m2", 1},
      [TERRACE_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 1},
      [TERRACE_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", 1},
      [TERRACE_FLOAT4_E2M1FN] = {"float4_e2m1fn", 1},
  };
  return FACTS[(uint64_t)dtype < sizeof FACTS / sizeof *FACTS ? dtype : 0];
}

static inline int64_t terrace_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

#endif
