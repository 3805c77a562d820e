/* Modules, their functions, and the launches that those allow. */
#include <elf.h>
#include <stdio.h>
#include <string.h>

#include "objects.h"

struct CUfunc_st {
  CUmodule module;
  const kernel *kernel;
  int64_t most_dynamic_bytes;
};

struct CUmod_st {
  object object;
  int32_t count;
  struct CUfunc_st functions[];
};

static bool is_cubin(const void *image) { return !strncmp(image, ELFMAG, SELFMAG); }

static bool holds(const char *image, const char *name) {
  char sought[strlen(name) + 16];
  if (!is_cubin(image)) return sprintf(sought, ".entry %s(", name), strstr(image, sought);
  const Elf64_Ehdr *header = (const void *)image;
  const Elf64_Shdr *titles = (const Elf64_Shdr *)(image + header->e_shoff) + header->e_shstrndx;
  int length = sprintf(sought, ".text.%s", name);
  return memmem(image + titles->sh_offset, titles->sh_size, sought, (size_t)length + 1);
}

/* The image only says which kernels there are. What runs is linked into this library. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER;
  TRY(emulator_check_unsafe_call());
  if (!is_cubin(image) && !strstr(image, ".target sm_")) return CUDA_ERROR_INVALID_IMAGE;
  size_t room = (size_t)terrace_emulated_kernel_count * sizeof(struct CUfunc_st);
  CUmodule loaded = *module = emulator_create(MODULE, sizeof *loaded + room);
  if (!loaded) return CUDA_ERROR_OUT_OF_MEMORY;
  for (int32_t i = 0; i < terrace_emulated_kernel_count; i++) {
    const kernel *found = &terrace_emulated_kernels[i];
    if (holds(image, found->name))
      loaded->functions[loaded->count++] =
          (struct CUfunc_st){loaded, found, TERRACE_DEFAULT_SHARED_BYTES - found->static_bytes};
  }
  MACHINE.cubins += is_cubin(image);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER;
  TRY(emulator_require(module, MODULE));
  MACHINE.lookups++;
  for (*function = module->functions; *function < module->functions + module->count; ++*function)
    if (!strcmp((*function)->kernel->name, name)) return CUDA_SUCCESS;
  return emulator_refuse(CUDA_ERROR_NOT_FOUND,
                         "the kernel %.200s is not in the code that was loaded", name);
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER;
  TRY(emulator_require(module, MODULE));
  TRY(emulator_check_unsafe_call());
  if (emulator_has_queued(module))
    return emulator_refuse(CUDA_ERROR_ILLEGAL_STATE, "the module's kernels have not ended");
  emulator_destroy(module);
  return CUDA_SUCCESS;
}

static int most_shared_kilobytes(void) {
  switch (MACHINE.capability) {
  case 80:
  case 87: return 163;
  case 90:
  case 100: return 227;
  default: return 99;
  }
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute name, int bytes) {
  ENTER;
  TRY(emulator_require(function->module, MODULE));
  if (name != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || bytes < 0)
    return emulator_refuse(CUDA_ERROR_INVALID_VALUE, "attribute %u cannot be %d", name, bytes);
  long long total = (long long)function->kernel->static_bytes + bytes;
  if (total > most_shared_kilobytes() * 1024)
    return emulator_refuse(
        CUDA_ERROR_INVALID_VALUE,
        "the kernel %.200s asks for %lld bytes of shared memory, but capability %d has %d KB",
        function->kernel->name, total, (int)MACHINE.capability, most_shared_kilobytes());
  function->most_dynamic_bytes = bytes;
  return CUDA_SUCCESS;
}

static CUresult check_launch(const CUDA_KERNEL_NODE_PARAMS *asked) {
  TRY(emulator_require(asked->func ? asked->func->module : NULL, MODULE));
  const kernel *kernel = asked->func->kernel;
  unsigned threads = asked->blockDimX;
  bool is_grid = asked->gridDimX && asked->gridDimX <= MACHINE.most_blocks && asked->gridDimY &&
                 asked->gridDimY <= UINT16_MAX && asked->gridDimZ == 1;
  bool is_block = threads && threads % WARP == 0 && threads <= MOST_THREADS &&
                  asked->blockDimY == 1 && asked->blockDimZ == 1;
  if (!is_grid || !is_block || asked->extra)
    return emulator_refuse(CUDA_ERROR_INVALID_VALUE, "the kernel %.200s cannot have that shape",
                           kernel->name);
  if (asked->sharedMemBytes > asked->func->most_dynamic_bytes)
    return emulator_refuse(CUDA_ERROR_INVALID_VALUE,
                           "the kernel %.200s has %u bytes of dynamic shared memory, and no "
                           "cuFuncSetAttribute has allowed so many",
                           kernel->name, asked->sharedMemBytes);
  return CUDA_SUCCESS;
}

CUresult emulator_kernel_work(const CUDA_KERNEL_NODE_PARAMS *asked, work **made) {
  TRY(check_launch(asked));
  const kernel *kernel = asked->func->kernel;
  size_t words = 0;
  for (const uint8_t *bytes = kernel->parameter_bytes; *bytes; bytes++) words += words_for(*bytes);
  if (!(*made = emulator_new_work(KERNEL, words * sizeof(uint64_t))))
    return CUDA_ERROR_OUT_OF_MEMORY;
  (*made)->module = asked->func->module;
  (*made)->launch = (launch){.kernel = kernel,
                             .grid = {asked->gridDimX, asked->gridDimY},
                             .threads = (int32_t)asked->blockDimX,
                             .dynamic_bytes = asked->sharedMemBytes};
  uint64_t *next = (*made)->data;
  for (size_t i = 0, bytes; (bytes = kernel->parameter_bytes[i]); i++, next += words_for(bytes))
    memcpy(next, asked->kernelParams[i], bytes);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
  ENTER;
  CUDA_KERNEL_NODE_PARAMS asked = {function, grid_x,       grid_y,     grid_z, block_x, block_y,
                                   block_z,  shared_bytes, parameters, extra,  NULL,    NULL};
  work *made;
  TRY(emulator_kernel_work(&asked, &made));
  TRY(emulator_submit(stream, made));
  MACHINE.direct_launches++;
  return CUDA_SUCCESS;
}
