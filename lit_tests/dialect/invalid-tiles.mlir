// RUN: terrace-opt %s --split-input-file --verify-diagnostics

func.func @odd_swizzle() {
  // expected-error @+1 {{needs a swizzle of 32, 64 or 128 bytes}}
  %t = "terrace.shared_tile"() {offset = 0, swizzle = 48} : () -> memref<2x64x64xf16, 3>
  return
}

// -----

func.func @unaligned_tile() {
  // expected-error @+1 {{must hold whole, aligned swizzles}}
  %t = "terrace.shared_tile"() {offset = 512, swizzle = 128} : () -> memref<2x64x64xf16, 3>
  return
}

// -----

func.func @plain_memory(%t: memref<2x64x64xf16, 3>, %i: index) {
  // expected-error @+1 {{needs the result of a terrace.shared_tile}}
  "terrace.round_piece"(%t, %i, %i, %i) : (memref<2x64x64xf16, 3>, index, index, index) -> ()
  return
}

// -----

func.func @no_stage(%i: index) {
  %t = "terrace.shared_tile"() {offset = 0, swizzle = 128} : () -> memref<2x64x64xf16, 3>
  // expected-error @+1 {{needs a stage, a row and a column}}
  "terrace.round_piece"(%t, %i, %i) : (memref<2x64x64xf16, 3>, index, index) -> ()
  return
}

// -----

func.func @rounding_halves(%i: index) {
  %t = "terrace.shared_tile"() {offset = 0, swizzle = 128} : () -> memref<2x64x64xf16, 3>
  // expected-error @+1 {{needs a tile of f32}}
  "terrace.round_piece"(%t, %i, %i, %i) : (memref<2x64x64xf16, 3>, index, index, index) -> ()
  return
}

// -----

func.func @half_a_piece(%v: vector<4xf16>, %i: index) {
  %t = "terrace.shared_tile"() {offset = 0, swizzle = 128} : () -> memref<2x64x64xf16, 3>
  // expected-error @+1 {{needs a vector<8xf16>}}
  "terrace.store_piece"(%t, %v, %i, %i, %i) : (memref<2x64x64xf16, 3>, vector<4xf16>, index, index, index) -> ()
  return
}

// -----

func.func @copy_that_converts(%x: memref<99xf32>, %i: index, %ok: i1) {
  %t = "terrace.shared_tile"() {offset = 0, swizzle = 128} : () -> memref<2x64x64xf16, 3>
  // expected-error @+1 {{needs a flat source of the tile's element type}}
  "terrace.copy_async"(%t, %x, %i, %ok, %i, %i, %i) : (memref<2x64x64xf16, 3>, memref<99xf32>, index, i1, index, index, index) -> ()
  return
}

// -----

func.func @uneven_grid() {
  // expected-error @+1 {{needs a grid that divides its rows and its columns}}
  %s = "terrace.register_tile"() {instruction = "mma.sync", grid = [3, 2]} : () -> memref<64x32xf32, 5>
  return
}

// -----

func.func @other_columns(%i: index) {
  %t = "terrace.shared_tile"() {offset = 0, swizzle = 128} : () -> memref<2x64x64xf16, 3>
  %s = "terrace.register_tile"() {instruction = "mma.sync", grid = [2, 2]} : () -> memref<64x32xf32, 5>
  // expected-error @+1 {{cannot add 64 by 64 times 64 by 64 to its totals}}
  "terrace.multiply"(%s, %t, %t, %i) {majors = ["k", "mn"]} : (memref<64x32xf32, 5>, memref<2x64x64xf16, 3>, memref<2x64x64xf16, 3>, index) -> ()
  return
}

// -----

func.func @rows_beyond_the_tile(%d: memref<64x40xf32, 3>) {
  %s = "terrace.register_tile"() {instruction = "mma.sync", grid = [2, 2]} : () -> memref<64x32xf32, 5>
  // expected-error @+1 {{needs room for whole rows}}
  "terrace.store_totals"(%s, %d) {first_row = 32} : (memref<64x32xf32, 5>, memref<64x40xf32, 3>) -> ()
  return
}
