// RUN: terrace-opt %s --split-input-file --verify-diagnostics

func.func @unknown_kind(%a: tensor<4xf32>) {
  // expected-error @below {{has the unknown kind 'mean'}}
  %r = "terrace.reduce"(%a) {kind = "mean", axes = [0]} : (tensor<4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @sum_of_bools(%a: tensor<4xi1>) {
  // expected-error @below {{cannot add bool elements}}
  %r = "terrace.reduce"(%a) {kind = "add", axes = [0]} : (tensor<4xi1>) -> tensor<1xi1>
  return
}

// -----

func.func @descending_axes(%a: tensor<2x3xf32>) {
  // expected-error @below {{[1, 0] are not ascending axes}}
  %r = "terrace.reduce"(%a) {kind = "add", axes = [1, 0]} : (tensor<2x3xf32>) -> tensor<1x1xf32>
  return
}

// -----

func.func @pool_of_a_matrix(%a: tensor<8x3xf32>) {
  // expected-error @below {{needs batch, spatial and channel axes}}
  %r = "terrace.pool"(%a) {kind = "max", window = [2], strides = [2], dilations = [1]}
    : (tensor<8x3xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @window_rank(%a: tensor<1x8x3xf32>) {
  // expected-error @below {{needs a window, stride and dilation for each of 1 axes}}
  %r = "terrace.pool"(%a) {kind = "max", window = [2, 2], strides = [2], dilations = [1]}
    : (tensor<1x8x3xf32>) -> tensor<1x4x3xf32>
  return
}

// -----

func.func @zero_stride(%a: tensor<1x8x3xf32>) {
  // expected-error @below {{strides and dilations must be positive}}
  %r = "terrace.pool"(%a) {kind = "max", window = [2], strides = [0], dilations = [1]}
    : (tensor<1x8x3xf32>) -> tensor<1x4x3xf32>
  return
}

// -----

func.func @empty_window(%a: tensor<1x8x3xf32>) {
  // expected-error @below {{a window cannot be empty}}
  %r = "terrace.pool"(%a) {kind = "max", window = [0], strides = [2], dilations = [1]}
    : (tensor<1x8x3xf32>) -> tensor<1x4x3xf32>
  return
}

// -----

func.func @adaptive_pool_rank(%a: tensor<1x7x3xf32>) {
  // expected-error @below {{needs batch, spatial and channel axes}}
  %r = "terrace.adaptive_pool"(%a) {kind = "add"} : (tensor<1x7x3xf32>) -> tensor<1x3xf32>
  return
}
