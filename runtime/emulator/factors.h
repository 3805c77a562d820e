/* The numbers that tensor cores multiply, and where a warp's lanes keep them. */
#ifndef TERRACE_EMULATOR_FACTORS_H
#define TERRACE_EMULATOR_FACTORS_H

#include <string.h>

#include "emulator.h"

typedef enum { F16, BF16, TF32 } factor_type;

enum { TF32_BITS = ~0x1FFF, MOST_TERMS = 16 };

/* How many numbers a register holds. One instruction sums eight registers' worth of terms. */
static inline int per_word(factor_type type) { return type == TF32 ? 1 : 2; }

static inline float from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline float from_half(uint32_t bits) {
  uint32_t sign = (bits & 0x8000) << 16, rest = (bits & 0x7FFF) << 13;
  if ((bits & 0x7C00) == 0x7C00) return from_bits(sign | 0x7F800000 | rest);
  return from_bits(sign | rest) * 0x1p112f;
}

/* Writes the numbers of a register `stride` apart. */
static inline void unpack(uint32_t word, factor_type type, float *to, int stride) {
  if (type == TF32) {
    to[0] = from_bits(word & (uint32_t)TF32_BITS);
  } else {
    to[0] = type == F16 ? from_half(word) : from_bits(word << 16);
    to[stride] = type == F16 ? from_half(word >> 16) : from_bits(word & 0xFFFF0000);
  }
}

/* A lane's part of 16 rows of the left factor, which is the same for mma.sync and wgmma. */
static inline void unpack_left(const uint32_t words[4], int lane, factor_type type,
                               float rows[][MOST_TERMS]) {
  for (int i = 0; i < 4; i++)
    unpack(words[i], type, &rows[lane / 4 + i % 2 * 8][(lane % 4 + i / 2 * 4) * per_word(type)], 1);
}

/* Where the sum in a thread's register `i` lies. Each warp of a warpgroup has 16 rows. */
static inline int row_of_sum(int thread, int i) {
  return thread / WARP * 16 + thread % WARP / 4 + i / 2 % 2 * 8;
}

static inline int column_of_sum(int thread, int i) { return i / 4 * 8 + thread % 4 * 2 + i % 2; }

#endif
