// RUN: terrace-opt %s --split-input-file --verify-diagnostics

func.func @scan_of_a_vector(%a: tensor<9xf32>) {
  // expected-error @below {{needs a matrix, not float32[9]}}
  %r = "terrace.scan"(%a) {kind = "add"} : (tensor<9xf32>) -> tensor<9xf32>
  return
}

// -----

func.func @argsort_of_a_vector(%a: tensor<9xf32>) {
  // expected-error @below {{needs a matrix, not float32[9]}}
  %r = "terrace.argsort"(%a) {descending = false} : (tensor<9xf32>) -> tensor<9xi64>
  return
}

// -----

func.func @five_coordinates(%a: tensor<1x9x5xf32>, %b: tensor<1x9xi1>, %c: tensor<f32>, %d: tensor<i64>) {
  // expected-error @below {{needs rows of float boxes}}
  %r = "terrace.nms"(%a, %b, %b, %c, %d)
    : (tensor<1x9x5xf32>, tensor<1x9xi1>, tensor<1x9xi1>, tensor<f32>, tensor<i64>) -> tensor<1x9xi1>
  return
}

// -----

func.func @too_few_candidates(%a: tensor<1x9x4xf32>, %b: tensor<1x8xi1>, %c: tensor<f32>, %d: tensor<i64>) {
  // expected-error @below {{needs bool[1, 9] candidates}}
  %r = "terrace.nms"(%a, %b, %b, %c, %d)
    : (tensor<1x9x4xf32>, tensor<1x8xi1>, tensor<1x8xi1>, tensor<f32>, tensor<i64>) -> tensor<1x9xi1>
  return
}

// -----

func.func @threshold_type(%a: tensor<1x9x4xf32>, %b: tensor<1x9xi1>, %c: tensor<f64>, %d: tensor<i64>) {
  // expected-error @below {{needs a threshold like a coordinate}}
  %r = "terrace.nms"(%a, %b, %b, %c, %d)
    : (tensor<1x9x4xf32>, tensor<1x9xi1>, tensor<1x9xi1>, tensor<f64>, tensor<i64>) -> tensor<1x9xi1>
  return
}

// -----

func.func @limit_type(%a: tensor<1x9x4xf32>, %b: tensor<1x9xi1>, %c: tensor<f32>, %d: tensor<i32>) {
  // expected-error @below {{needs an int64 scalar limit}}
  %r = "terrace.nms"(%a, %b, %b, %c, %d)
    : (tensor<1x9x4xf32>, tensor<1x9xi1>, tensor<1x9xi1>, tensor<f32>, tensor<i32>) -> tensor<1x9xi1>
  return
}

// -----

func.func @restarts_type(%a: tensor<1x9x4xf32>, %b: tensor<1x9xi1>, %c: tensor<f32>, %d: tensor<i64>) {
  // expected-error @below {{needs bool[1, 9] restarts}}
  %r = "terrace.nms"(%a, %b, %c, %c, %d)
    : (tensor<1x9x4xf32>, tensor<1x9xi1>, tensor<f32>, tensor<f32>, tensor<i64>) -> tensor<1x9xi1>
  return
}
