/* Where a wgmma finds a factor in shared memory. */
#ifndef TERRACE_EMULATOR_DESCRIPTORS_H
#define TERRACE_EMULATOR_DESCRIPTORS_H

#include "emulator.h"

typedef struct {
  uint32_t start, leading, stride; /* In bytes. */
  uint32_t width;                  /* The bytes of a swizzled row, or PIECE with no swizzle. */
} layout;

static inline layout layout_of(uint64_t descriptor) {
  static const uint32_t WIDTHS[] = {PIECE, 128, 64, 32};
  if (descriptor >> 49 & 7)
    FAIL("thread %d gives a wgmma a base offset, which the emulator does not have",
         emulator_thread);
  return (layout){.start = (descriptor & 0x3FFF) * PIECE,
                  .leading = (descriptor >> 16 & 0x3FFF) * PIECE,
                  .stride = (descriptor >> 32 & 0x3FFF) * PIECE,
                  .width = WIDTHS[descriptor >> 62]};
}

/* The swizzle is of the address itself, so a descriptor may start partway along a row. */
static inline uint32_t swizzled(layout tile, uint32_t offset) {
  uint32_t address = tile.start + offset;
  return address ^ (address >> 3 & (tile.width - PIECE));
}

/* K-major: one of the two pieces of terms that belong to a row of A, or to a column of B. */
static inline uint32_t piece_of_terms(layout tile, uint32_t row, uint32_t piece) {
  uint32_t step = tile.width == PIECE ? tile.leading : PIECE;
  return swizzled(tile, row / 8 * tile.stride + row % 8 * tile.width + piece * step);
}

/* MN-major: one term of eight rows of A, or of eight columns of B. */
static inline uint32_t piece_of_rows(layout tile, uint32_t piece, uint32_t term) {
  bool is_plain = tile.width == PIECE;
  uint32_t across = is_plain ? tile.stride : tile.leading;
  uint32_t down = is_plain ? tile.leading : tile.stride;
  uint32_t along = piece * PIECE;
  return swizzled(tile, along / tile.width * across + along % tile.width + term / 8 * down +
                            term % 8 * tile.width);
}

#endif
