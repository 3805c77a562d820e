// RUN: terrace-opt %s --split-input-file --verify-diagnostics

func.func @zero_width(%a: tensor<4x8xf32>) {
  // expected-error @below {{the width must be positive}}
  %r = "terrace.pack"(%a) {width = 0, axis = 0} : (tensor<4x8xf32>) -> tensor<1x4x8xf32>
  return
}

// -----

func.func @pack_axis(%a: tensor<4x8xf32>) {
  // expected-error @below {{has no axis 2}}
  %r = "terrace.pack"(%a) {width = 8, axis = 2} : (tensor<4x8xf32>) -> tensor<1x4x8xf32>
  return
}

// -----

func.func @too_few_panels(%a: tensor<2x3xf32>, %b: tensor<1x3x4xf32>) {
  // expected-error @below {{is not the packed form of 5 columns}}
  %r = "terrace.matmul"(%a, %b) {packed = true}
    : (tensor<2x3xf32>, tensor<1x3x4xf32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @mixed_types(%a: tensor<2x3xf32>, %b: tensor<3x4xf64>) {
  // expected-error @below {{cannot multiply float32 by float64}}
  %r = "terrace.matmul"(%a, %b) {packed = false}
    : (tensor<2x3xf32>, tensor<3x4xf64>) -> tensor<2x4xf32>
  return
}

// -----

func.func @bools(%a: tensor<2x3xi1>, %b: tensor<3x4xi1>) {
  // expected-error @below {{cannot multiply bool elements}}
  %r = "terrace.matmul"(%a, %b) {packed = false}
    : (tensor<2x3xi1>, tensor<3x4xi1>) -> tensor<2x4xi1>
  return
}

// -----

func.func @matmul_ranks(%a: tensor<2x3xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{by float32[3]: the ranks do not fit}}
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @depths_differ(%a: tensor<2x3xf32>, %b: tensor<5x4xf32>) {
  // expected-error @below {{cannot multiply float32[2, 3] by float32[5, 4]}}
  %r = "terrace.matmul"(%a, %b) {packed = false}
    : (tensor<2x3xf32>, tensor<5x4xf32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @conv_ranks(%a: tensor<1x8x3xf32>, %b: tensor<3x5xf32>) {
  // expected-error @below {{cannot convolve float32[1, 8, 3] with float32[3, 5]}}
  %r = "terrace.conv"(%a, %b) {strides = [1], dilations = [1], groups = 1, packed = false}
    : (tensor<1x8x3xf32>, tensor<3x5xf32>) -> tensor<1x7x5xf32>
  return
}

// -----

func.func @zero_groups(%a: tensor<1x8x3xf32>, %b: tensor<2x3x5xf32>) {
  // expected-error @below {{the number of groups must be positive}}
  %r = "terrace.conv"(%a, %b) {strides = [1], dilations = [1], groups = 0, packed = false}
    : (tensor<1x8x3xf32>, tensor<2x3x5xf32>) -> tensor<1x7x5xf32>
  return
}

// -----

func.func @channels_differ(%a: tensor<1x8x4xf32>, %b: tensor<2x3x5xf32>) {
  // expected-error @below {{has 4 channels, but needs 3}}
  %r = "terrace.conv"(%a, %b) {strides = [1], dilations = [1], groups = 1, packed = false}
    : (tensor<1x8x4xf32>, tensor<2x3x5xf32>) -> tensor<1x7x5xf32>
  return
}

// -----

func.func @uneven_groups(%a: tensor<1x8x6xf32>, %b: tensor<2x3x5xf32>) {
  // expected-error @below {{cannot put 5 filters in 2 groups}}
  %r = "terrace.conv"(%a, %b) {strides = [1], dilations = [1], groups = 2, packed = false}
    : (tensor<1x8x6xf32>, tensor<2x3x5xf32>) -> tensor<1x7x5xf32>
  return
}

// -----

func.func @unknown_tile(%x: tensor<1x5x5x2xf32>) {
  // expected-error @below {{has no transform for tiles of 3}}
  %r = "terrace.winograd_input"(%x) {tile = 3} : (tensor<1x5x5x2xf32>) -> tensor<5x5x1x1x1x2xf32>
  return
}

// -----

func.func @transform_of_f64(%x: tensor<1x4x4x2xf64>) {
  // expected-error @below {{needs a float32 tensor of rank 4}}
  %r = "terrace.winograd_input"(%x) {tile = 2} : (tensor<1x4x4x2xf64>) -> tensor<4x4x1x1x1x2xf64>
  return
}

// -----

func.func @result_is_no_image(%x: tensor<4x4x1x1x1x2xf32>) {
  // expected-error @below {{must give an image}}
  %r = "terrace.winograd_output"(%x) {tile = 2} : (tensor<4x4x1x1x1x2xf32>) -> tensor<2x2x2xf32>
  return
}

// -----

func.func @too_few_tiles(%x: tensor<4x4x1x1x1x2xf32>) {
  // expected-error @below {{needs products of shape [4, 4, 1, 2, 1, 2]}}
  %r = "terrace.winograd_output"(%x) {tile = 2} : (tensor<4x4x1x1x1x2xf32>) -> tensor<1x3x2x2xf32>
  return
}

// -----

func.func @only_half_precision_widens(%a: tensor<2x2xf32>) {
  // expected-error @below {{factors of float32 cannot give float64}}
  %r = "terrace.matmul"(%a, %a) {packed = false} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf64>
  return
}
