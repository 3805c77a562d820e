/* LLVM rounds to bfloat by calling this. */
#include <math.h>

#include "factors.h"

/* The result is the low half of a floating-point register. */
float __truncsfbf2(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  if (isnan(value)) return from_bits(bits >> 16 | (bits & 0x7F0000 ? 0 : 0x40));
  return from_bits((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}
