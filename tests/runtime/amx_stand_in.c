/* Preloaded, this executes the tile instructions that a processor without AMX faults on.
 *
 * It is our own reading of Intel's manual, and so no proof of what a real processor does. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

/* An opcode, after the two bits that stand for its prefix. */
enum { CONFIGURE = 0x049, ZERO = 0x349, LOAD = 0x34b, STORE = 0x24b, BUSD = 0x15e, BF16 = 0x25c };
enum { RELEASE = 0xc0, NONE = -1 };

typedef struct {
  int32_t length, opcode, tile, left, right, base, index, scale, displacement;
} instruction;

static _Thread_local struct {
  uint8_t palette, reserved[15];
  uint16_t bytes[16];
  uint8_t rows[16];
} shapes;

static _Thread_local union {
  uint8_t u8[64];
  int8_t i8[64];
  uint16_t bf16[32];
  uint32_t u32[16];
  float f32[16];
} tiles[8][16];

static void require(int condition) {
  if (!condition) abort();
}

instruction decode(const uint8_t *code) {
  require(code[0] == 0xc4 && (code[1] & 0x9f) == 0x82 && !(code[2] & 0x84));
  int mode = code[4] >> 6, low = code[4] & 7;
  instruction it = {5, (code[2] & 3) << 8 | code[3], code[4] >> 3 & 7, low, ~code[2] >> 3 & 15,
                    NONE, NONE, 1, 0};
  if (it.opcode == CONFIGURE && code[4] == RELEASE) it.opcode = RELEASE;
  if (mode == 3) return it;
  if (low == 4) {
    int sib = code[it.length++], index = (sib >> 3 & 7) | (~code[1] >> 3 & 8);
    it.index = index == 4 ? NONE : index, it.scale = 1 << (sib >> 6), low = sib & 7;
  }
  require(mode || low != 5); /* Every address that we emit has a base. */
  it.base = low | (~code[1] >> 2 & 8);
  if (mode == 1) it.displacement = (int8_t)code[it.length++];
  if (mode == 2) memcpy(&it.displacement, code + it.length, 4), it.length += 4;
  return it;
}

static float widened(uint16_t half) {
  union {
    uint32_t bits;
    float value;
  } wide = {half & 0x7f80 ? (uint32_t)half << 16 : 0}; /* A subnormal counts as zero. */
  return wide.value;
}

static void multiply(instruction it) {
  int rows = shapes.rows[it.tile], words = shapes.rows[it.right];
  require(it.tile != it.left && it.left != it.right && it.right != it.tile);
  require(rows == shapes.rows[it.left] && 4 * words == shapes.bytes[it.left]);
  require(shapes.bytes[it.tile] == shapes.bytes[it.right]);
  for (int m = 0; m < rows; m++)
    for (int n = 0; n < shapes.bytes[it.tile] / 4; n++) {
      __auto_type left = &tiles[it.left][m];
      __auto_type right = tiles[it.right];
      if (it.opcode == BUSD) {
        for (int k = 0; k < 4 * words; k++)
          tiles[it.tile][m].u32[n] += left->u8[k] * right[k / 4].i8[4 * n + k % 4];
        continue;
      }
      float sums[2] = {0, 0};
      for (int k = 0; k < 2 * words; k++)
        sums[k % 2] += widened(left->bf16[k]) * widened(right[k / 2].bf16[2 * n + k % 2]);
      tiles[it.tile][m].f32[n] += sums[0] + sums[1];
    }
}

static void execute(instruction it, char *address, int64_t stride) {
  if (it.opcode == RELEASE || it.opcode == CONFIGURE) {
    memset(tiles, 0, sizeof tiles), memset(&shapes, 0, sizeof shapes);
    if (it.opcode == CONFIGURE) memcpy(&shapes, address + stride, sizeof shapes);
    for (int i = 0; i < 16; i++)
      require(shapes.rows[i] <= 16 && shapes.bytes[i] <= 64 && !shapes.rows[i] == !shapes.bytes[i]);
    return;
  }
  require(shapes.palette == 1 && shapes.rows[it.tile]);
  if (it.opcode == BUSD || it.opcode == BF16) return multiply(it);
  require(it.opcode == ZERO || it.opcode == LOAD || it.opcode == STORE);
  if (it.opcode != STORE) memset(tiles[it.tile], 0, sizeof *tiles);
  for (int row = 0; row < shapes.rows[it.tile]; row++, address += stride) {
    if (it.opcode == LOAD) memcpy(&tiles[it.tile][row], address, shapes.bytes[it.tile]);
    if (it.opcode == STORE) memcpy(address, &tiles[it.tile][row], shapes.bytes[it.tile]);
  }
}

static void on_fault(int signal, siginfo_t *fault, void *context) {
  static const int NAMES[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                              REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                              REG_R12, REG_R13, REG_R14, REG_R15};
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  instruction it = decode(fault->si_addr);
  char *address = it.base == NONE ? NULL : (char *)registers[NAMES[it.base]] + it.displacement;
  execute(it, address, it.index == NONE ? 0 : registers[NAMES[it.index]] * it.scale);
  registers[REG_RIP] += it.length;
}

/* The loader's workers block every signal, and a fault that is blocked ends the process. */
int pthread_sigmask(int how, const sigset_t *set, sigset_t *before) {
  if (!set) return sigprocmask(how, set, before);
  sigset_t others = *set;
  sigdelset(&others, SIGILL);
  return sigprocmask(how, &others, before);
}

__attribute__((constructor)) static void install(void) {
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
  if (getenv("LD_PRELOAD")) sigaction(SIGILL, &action, NULL);
}
