/* What the lanes of a warp do together, as NVIDIA's PTX manual defines it. */
#include <math.h>

#include "factors.h"

typedef struct {
  uint32_t given, taken;
  int32_t source;
} shuffle;

static void exchange_words(void *lanes[]) {
  for (int32_t lane = 0; lane < WARP; lane++) {
    shuffle *own = lanes[lane];
    own->taken = ((shuffle *)lanes[own->source])->given;
  }
}

/* shfl.sync.bfly or .idx. The registers get the word, and whether its lane was in range. */
void terrace_emulator_shuffle(int32_t site, int32_t is_butterfly, uint32_t word, int32_t operand,
                              int32_t bounds) {
  int32_t lane = emulator_thread % WARP, segment = bounds >> 8 & (WARP - 1);
  int32_t first = lane & segment, last = first | (bounds & (WARP - 1) & ~segment);
  int32_t source = (is_butterfly ? lane ^ operand : first | (operand & ~segment)) & (WARP - 1);
  shuffle own = {.given = word, .source = source <= last ? source : lane};
  emulator_meet(WARP, site, &own, exchange_words);
  REGISTERS[0] = own.taken;
  REGISTERS[1] = source <= last;
}

typedef struct {
  const uint16_t *row;
  int32_t count;
  bool is_transposed;
  uint16_t taken[4][2];
} matrix_load;

/* Each eight lanes name the rows of one 8 by 8 matrix, and every lane takes two numbers of it. */
static void deal_matrices(void *lanes[]) {
  const matrix_load *first = lanes[0];
  for (int matrix = 0; matrix < first->count; matrix++)
    for (int row = 0; row < 8; row++) {
      const uint16_t *numbers = ((matrix_load *)lanes[matrix * 8 + row])->row;
      for (int column = 0; column < 8; column++) {
        int place = first->is_transposed ? column * 8 + row : row * 8 + column;
        ((matrix_load *)lanes[place / 2])->taken[matrix][place % 2] = numbers[column];
      }
    }
}

void terrace_emulator_load_matrices(int32_t site, uint32_t address, int32_t count,
                                    int32_t is_transposed) {
  matrix_load own = {.count = count, .is_transposed = is_transposed};
  uint16_t row[8];
  if (emulator_thread % WARP < 8 * count) {
    emulator_require_aligned(address, PIECE, PIECE, false);
    own.row = memcpy(row, emulator_read_shared(address, PIECE), PIECE);
    if (emulator_is_counting) emulator_count(site, LDMATRIX, true, address, PIECE);
  }
  emulator_meet(WARP, site, &own, deal_matrices);
  memcpy(REGISTERS, own.taken, sizeof own.taken);
}

/* To nearest, with ties away from zero. */
uint32_t terrace_emulator_to_tf32(uint32_t bits) {
  return isnan(from_bits(bits)) ? 0x7FFFE000 : (bits + 0x1000) & (uint32_t)TF32_BITS;
}

typedef struct {
  uint32_t a[4], b[2];
  float c[4];
  factor_type type;
} fragments;

/* m16n8k8 for tf32, and m16n8k16 for the others. */
static void multiply(void *lanes[]) {
  float a[16][MOST_TERMS], b[MOST_TERMS][8], c[16][8];
  factor_type type = ((fragments *)lanes[0])->type;
  for (int lane = 0; lane < WARP; lane++) {
    const fragments *own = lanes[lane];
    unpack_left(own->a, lane, type, a);
    for (int i = 0; i < 2; i++)
      unpack(own->b[i], type, &b[(lane % 4 + i * 4) * per_word(type)][lane / 4], 8);
    for (int i = 0; i < 4; i++) c[row_of_sum(lane, i)][column_of_sum(lane, i)] = own->c[i];
  }
  for (int k = 0; k < 8 * per_word(type); k++)
    for (int row = 0; row < 16; row++)
      for (int column = 0; column < 8; column++) c[row][column] += a[row][k] * b[k][column];
  for (int lane = 0; lane < WARP; lane++)
    for (int i = 0; i < 4; i++)
      ((fragments *)lanes[lane])->c[i] = c[row_of_sum(lane, i)][column_of_sum(lane, i)];
}

/* The registers hold a, b and c, and get d. */
void terrace_emulator_mma(int32_t site, factor_type type) {
  fragments own = {.type = type};
  memcpy(&own, REGISTERS, offsetof(fragments, type));
  emulator_meet(WARP, site, &own, multiply);
  memcpy(REGISTERS, own.c, sizeof own.c);
}

typedef struct {
  uint8_t a[4][4];
  int8_t b[2][4];
  int32_t c[4];
  bool is_unsigned, saturates;
} byte_fragments;

/* m16n8k32. The registers lie as for the other types, with four numbers in each. */
static void multiply_bytes(void *lanes[]) {
  int16_t a[16][32], b[8][32];
  for (int lane = 0; lane < WARP; lane++) {
    const byte_fragments *own = lanes[lane];
    for (int byte = 0; byte < 4; byte++) {
      int term = lane % 4 * 4 + byte;
      for (int i = 0; i < 4; i++)
        a[lane / 4 + i % 2 * 8][term + i / 2 * 16] =
            own->is_unsigned ? own->a[i][byte] : (int8_t)own->a[i][byte];
      for (int i = 0; i < 2; i++) b[lane / 4][term + i * 16] = own->b[i][byte];
    }
  }
  for (int lane = 0; lane < WARP; lane++) {
    byte_fragments *own = lanes[lane];
    for (int i = 0; i < 4; i++) {
      int32_t sum = 0;
      for (int k = 0; k < 32; k++) sum += a[row_of_sum(lane, i)][k] * b[column_of_sum(lane, i)][k];
      if (__builtin_add_overflow(own->c[i], sum, &own->c[i]) && own->saturates)
        own->c[i] = sum < 0 ? INT32_MIN : INT32_MAX;
    }
  }
}

/* As terrace_emulator_mma. The left factor may be unsigned, and the right one is signed. */
void terrace_emulator_mma_of_bytes(int32_t site, int32_t is_unsigned, int32_t saturates) {
  byte_fragments own = {.is_unsigned = is_unsigned, .saturates = saturates};
  memcpy(&own, REGISTERS, offsetof(byte_fragments, is_unsigned));
  emulator_meet(WARP, site, &own, multiply_bytes);
  memcpy(REGISTERS, own.c, sizeof own.c);
}
