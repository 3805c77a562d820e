/* The processor is asked itself, since /proc/cpuinfo may be absent, or another machine's. */
#include <string.h>

#include "machine.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { EAX, EBX, ECX, EDX };
/* Registers, which the system must also save for a thread. */
enum { YMM = 0x06, ZMM = 0xe6, TMM = 0x60000 };

static const struct {
  const char *name;
  unsigned leaf, subleaf, word, bit, registers;
} FEATURES[] = {
    {"sse3", 1, 0, ECX, 0, 0},
    {"ssse3", 1, 0, ECX, 9, 0},
    {"fma", 1, 0, ECX, 12, YMM},
    {"sse4.1", 1, 0, ECX, 19, 0},
    {"sse4.2", 1, 0, ECX, 20, 0},
    {"movbe", 1, 0, ECX, 22, 0},
    {"popcnt", 1, 0, ECX, 23, 0},
    {"avx", 1, 0, ECX, 28, YMM},
    {"f16c", 1, 0, ECX, 29, YMM},
    {"bmi", 7, 0, EBX, 3, 0},
    {"avx2", 7, 0, EBX, 5, YMM},
    {"bmi2", 7, 0, EBX, 8, 0},
    {"avx512f", 7, 0, EBX, 16, ZMM},
    {"avx512dq", 7, 0, EBX, 17, ZMM},
    {"avx512ifma", 7, 0, EBX, 21, ZMM},
    {"avx512cd", 7, 0, EBX, 28, ZMM},
    {"avx512bw", 7, 0, EBX, 30, ZMM},
    {"avx512vl", 7, 0, EBX, 31, ZMM},
    {"avx512vbmi", 7, 0, ECX, 1, ZMM},
    {"avx512vbmi2", 7, 0, ECX, 6, ZMM},
    {"gfni", 7, 0, ECX, 8, 0},
    {"avx512vnni", 7, 0, ECX, 11, ZMM},
    {"avx512bitalg", 7, 0, ECX, 12, ZMM},
    {"avx512vpopcntdq", 7, 0, ECX, 14, ZMM},
    {"amx-bf16", 7, 0, EDX, 22, TMM},
    {"avx512fp16", 7, 0, EDX, 23, ZMM},
    {"amx-tile", 7, 0, EDX, 24, TMM},
    {"amx-int8", 7, 0, EDX, 25, TMM},
    {"avxvnni", 7, 1, EAX, 4, YMM},
    {"avx512bf16", 7, 1, EAX, 5, ZMM},
    {"lzcnt", 0x80000001, 0, ECX, 5, 0},
};

static bool has_bit(unsigned leaf, unsigned subleaf, unsigned word, unsigned bit) {
  unsigned words[4];
  return __get_cpuid_count(leaf, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]) &&
         words[word] >> bit & 1;
}

static unsigned saved_registers(void) {
  enum { OSXSAVE = 27 };
  unsigned low = 0, high;
  if (has_bit(1, 0, ECX, OSXSAVE)) __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

static bool has(size_t i) {
  return has_bit(FEATURES[i].leaf, FEATURES[i].subleaf, FEATURES[i].word, FEATURES[i].bit) &&
         !(FEATURES[i].registers & ~saved_registers());
}

const char *terrace_cpu_request(const char *feature) {
  enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 }; /* ARCH_REQ_XCOMP_PERM, from Linux 5.16. */
  if (strcmp(feature, "amx-tile") || !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA))
    return NULL;
  return errno == ENOSPC ? "a thread's signal stack is too small for AMX"
                         : "Linux does not let this process use AMX";
}

#else
#include <sys/auxv.h>

static const struct {
  const char *name;
  unsigned long word, bit;
} FEATURES[] = {
    {"neon", AT_HWCAP, HWCAP_ASIMD},      {"fullfp16", AT_HWCAP, HWCAP_ASIMDHP},
    {"dotprod", AT_HWCAP, HWCAP_ASIMDDP}, {"rdm", AT_HWCAP, HWCAP_ASIMDRDM},
    {"lse", AT_HWCAP, HWCAP_ATOMICS},     {"i8mm", AT_HWCAP2, HWCAP2_I8MM},
    {"bf16", AT_HWCAP2, HWCAP2_BF16},
};

static bool has(size_t i) { return getauxval(FEATURES[i].word) & FEATURES[i].bit; }

const char *terrace_cpu_request(const char *feature) {
  (void)feature;
  return NULL;
}
#endif

bool terrace_cpu_has(const char *feature) {
  for (size_t i = 0; i < sizeof FEATURES / sizeof *FEATURES; i++)
    if (!strcmp(FEATURES[i].name, feature)) return has(i);
  return false;
}
