/* LLVM calls these to convert f16 where x86-64 has no instruction for it. AArch64 always has.
 *
 * An f16 travels in the low half of a floating-point register, and so is declared as a float. */
#ifdef __x86_64__
#include <stdint.h>

typedef union {
  float value;
  uint32_t bits;
} single;

enum { SIGN = 0x8000, INFINITE = 0x7C00, QUIET = 0x200, LEAST_NORMAL = 0x400 };

float __extendhfsf2(float half) {
  uint32_t bits = (single){half}.bits, size = bits & 0x7FFF, wide;
  if (size < LEAST_NORMAL)
    wide = (single){(float)size * 0x1p-24f}.bits;
  else if (size < INFINITE)
    wide = (size << 13) + ((127 - 15) << 23);
  else
    wide = 0x7F800000 | (size > INFINITE ? size | QUIET : size) << 13;
  return (single){.bits = (bits & SIGN) << 16 | wide}.value;
}

/* Rounds the bits of a double that has no sign to the nearest f16, with ties to even. */
static uint64_t narrowed(uint64_t size) {
  const uint64_t one = 1ull << 52;
  int exponent = (int)(size >> 52) - 1023 + 15;
  if (size > 0x7FF * one) return INFINITE | QUIET | (size >> 42 & 0x3FF);
  if (exponent > 30) return INFINITE;
  if (exponent < -10) return 0;
  int shift = exponent > 0 ? 42 : 43 - exponent;
  uint64_t digits = one | (size & (one - 1));
  digits = (digits + (1ull << (shift - 1)) - 1 + (digits >> shift & 1)) >> shift;
  return exponent > 0 ? ((uint64_t)(exponent - 1) << 10) + digits : digits;
}

float __truncdfhf2(double value) {
  uint64_t bits = (union { double value; uint64_t bits; }){value}.bits;
  return (single){.bits = (uint32_t)((bits >> 48 & SIGN) | narrowed(bits << 1 >> 1))}.value;
}

float __truncsfhf2(float value) { return __truncdfhf2(value); }
#endif
