// RUN: terrace-opt %s --split-input-file --verify-diagnostics

func.func @unknown_kind(%a: tensor<4xf32>) {
  // expected-error @below {{has the unknown kind 'cube'}}
  %r = "terrace.unary"(%a) {kind = "cube"} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @wrong_arity(%a: tensor<4xf32>) {
  // expected-error @below {{add takes 2 operands, not 1}}
  %r = "terrace.unary"(%a) {kind = "add"} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @float_condition(%a: tensor<4xf32>, %b: tensor<4xf32>, %c: tensor<4xf32>) {
  // expected-error @below {{select needs a bool condition, not float32}}
  %r = "terrace.select"(%a, %b, %c) : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @mixed_types(%a: tensor<4xf32>, %b: tensor<4xi32>) {
  // expected-error @below {{add cannot mix float32 and int32}}
  %r = "terrace.binary"(%a, %b) {kind = "add"} : (tensor<4xf32>, tensor<4xi32>) -> tensor<4xf32>
  return
}

// -----

func.func @outside_domain(%a: tensor<4xi32>) {
  // expected-error @below {{exp is not defined for int32}}
  %r = "terrace.unary"(%a) {kind = "exp"} : (tensor<4xi32>) -> tensor<4xi32>
  return
}

// -----

func.func @sizes_differ(%a: tensor<4xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{cannot repeat float32[4] to [3]}}
  %r = "terrace.binary"(%a, %b) {kind = "add"} : (tensor<4xf32>, tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @ranks_differ(%a: tensor<2x4xf32>, %b: tensor<4xf32>) {
  // expected-error @below {{cannot repeat float32[4] to [2, 4]}}
  %r = "terrace.binary"(%a, %b) {kind = "add"} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @bitcast_changes_width(%a: tensor<4xf32>) {
  // expected-error @below {{cannot read float32 bits as int64}}
  %r = "terrace.bitcast"(%a) : (tensor<4xf32>) -> tensor<4xi64>
  return
}

// -----

func.func @cast_changes_shape(%a: tensor<4xf32>) {
  // expected-error @below {{but its operands give int64[4]}}
  %r = "terrace.cast"(%a) : (tensor<4xf32>) -> tensor<5xi64>
  return
}
