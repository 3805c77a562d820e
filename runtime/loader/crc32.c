/* zlib's CRC-32, sixteen bytes at a step. */
#include "folder.h"

enum { STEP = 16 };

/* Row k has the checksum of each byte when k zeros follow it. */
static uint32_t TABLE[STEP][256];

__attribute__((constructor)) static void fill_table(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t crc = byte;
    for (int row = 0; row < STEP; row++) {
      for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
      TABLE[row][byte] = crc;
    }
  }
}

uint32_t terrace_crc32(uint32_t crc, const void *data, size_t bytes) {
  const unsigned char *next = data;
  crc = ~crc;
  for (; bytes >= STEP; bytes -= STEP, next += STEP) {
    uint32_t earlier = crc;
    crc = 0;
#pragma GCC unroll 16
    for (int i = STEP - 1; i >= 0; i--)
      crc ^= TABLE[STEP - 1 - i][next[i] ^ (i < 4 ? earlier >> 8 * i & 0xff : 0)];
  }
  while (bytes--) crc = crc >> 8 ^ TABLE[0][(crc ^ *next++) & 0xff];
  return ~crc;
}
