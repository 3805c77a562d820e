/* What the lanes of a warp do together, as NVIDIA's PTX manual defines it. */
#include <math.h>
#include <string.h>

#include "emulator.h"

typedef struct {
  uint32_t given, taken;
  int32_t distance;
} shuffle;

static void exchange_words(void *lanes[WARP]) {
  for (int32_t lane = 0; lane < WARP; lane++) {
    shuffle *own = lanes[lane];
    own->taken = ((shuffle *)lanes[(lane ^ own->distance) % WARP])->given;
  }
}

uint32_t terrace_emulator_shuffle_xor(int32_t site, uint32_t word, int32_t distance) {
  shuffle own = {.given = word, .distance = distance};
  emulator_meet_warp(site, &own, exchange_words);
  return own.taken;
}

static float from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static float from_half(uint32_t bits) {
  uint32_t sign = (bits & 0x8000) << 16, rest = (bits & 0x7FFF) << 13;
  if ((bits & 0x7C00) == 0x7C00) return from_bits(sign | 0x7F800000 | rest);
  return from_bits(sign | rest) * 0x1p112f;
}

enum { TF32_BITS = ~0x1FFF };

/* To nearest, with ties away from zero. */
uint32_t terrace_emulator_to_tf32(uint32_t bits) {
  return isnan(from_bits(bits)) ? 0x7FFFE000 : (bits + 0x1000) & (uint32_t)TF32_BITS;
}

typedef enum { F16, BF16, TF32 } mma_type;

/* One lane's registers. */
typedef struct {
  uint32_t a[4], b[2];
  float c[4];
  uint32_t type;
} fragments;

static float element(const uint32_t *registers, int i, mma_type type) {
  if (type == TF32) return from_bits(registers[i] & (uint32_t)TF32_BITS);
  uint32_t bits = registers[i / 2] >> (i % 2 * 16) & 0xFFFF;
  return type == F16 ? from_half(bits) : from_bits(bits << 16);
}

/* m16n8k8 for tf32, and m16n8k16 for the others. */
static void multiply(void *lanes[WARP]) {
  float a[16][16], b[16][8];
  mma_type type = ((fragments *)lanes[0])->type;
  for (int lane = 0; lane < WARP; lane++) {
    const fragments *own = lanes[lane];
    int group = lane / 4, member = lane % 4;
    if (type == TF32) {
      for (int i = 0; i < 4; i++)
        a[group + i % 2 * 8][member + i / 2 * 4] = element(own->a, i, type);
      for (int i = 0; i < 2; i++) b[member + i * 4][group] = element(own->b, i, type);
    } else {
      for (int i = 0; i < 8; i++)
        a[group + i / 2 % 2 * 8][member * 2 + i % 2 + i / 4 * 8] = element(own->a, i, type);
      for (int i = 0; i < 4; i++)
        b[member * 2 + i % 2 + i / 2 * 8][group] = element(own->b, i, type);
    }
  }
  for (int lane = 0; lane < WARP; lane++)
    for (int i = 0; i < 4; i++) {
      int row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
      float *total = &((fragments *)lanes[lane])->c[i];
      for (int k = 0; k < (type == TF32 ? 8 : 16); k++) *total += a[row][k] * b[k][column];
    }
}

void terrace_emulator_mma(int32_t site, fragments *own) { emulator_meet_warp(site, own, multiply); }
