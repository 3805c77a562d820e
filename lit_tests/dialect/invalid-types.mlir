// RUN: terrace-opt %s --split-input-file --verify-diagnostics

func.func @wrong_result(%a: tensor<4xf32>) {
  // expected-error @below {{returns float32[5], but its operands give float32[4]}}
  %r = "terrace.unary"(%a) {kind = "exp"} : (tensor<4xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @other_symbol(%a: tensor<?xf32, ["n"]>) {
  // expected-error @below {{returns float32[m], but its operands give float32[n]}}
  %r = "terrace.unary"(%a) {kind = "exp"} : (tensor<?xf32, ["n"]>) -> tensor<?xf32, ["m"]>
  return
}

// -----

func.func @unnamed_dimension(%a: tensor<?xf32>) {
  // expected-error @below {{must spell out each of its dimensions}}
  %r = "terrace.unary"(%a) {kind = "exp"} : (tensor<?xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @encoding_disagrees(%a: tensor<4xf32,[5]>) {
  // expected-error @below {{must spell out each of its dimensions}}
  %r = "terrace.unary"(%a) {kind = "exp"} : (tensor<4xf32,[5]>) -> tensor<4xf32>
  return
}

// -----

func.func @unreadable_dimension() {
  // expected-error @below {{cannot read the dimension 'n +'}}
  %r = "terrace.iota"() : () -> tensor<?xi64, ["n +"]>
  return
}

// -----

func.func @float_dimension() {
  // expected-error @below {{a dimension must be an integer or a string}}
  %r = "terrace.iota"() : () -> tensor<?xi64, [1.5]>
  return
}

// -----

func.func @zero_divisor() {
  // expected-error @below {{a size is divided by zero}}
  %r = "terrace.iota"() : () -> tensor<?xi64, ["n // 0"]>
  return
}

// -----

func.func @negative_size() {
  // expected-error @below {{has a negative size}}
  %r = "terrace.iota"() : () -> tensor<?xi64, ["-1 - n"]>
  return
}

// -----

func.func @result_is_no_tensor(%a: tensor<4xf32>) {
  // expected-error @below {{expected a ranked tensor, not f32}}
  %r = "terrace.unary"(%a) {kind = "exp"} : (tensor<4xf32>) -> f32
  return
}

// -----

func.func @complex_elements(%a: tensor<4xcomplex<f32>>) {
  // expected-error @below {{tensors of type complex<f32> are not supported}}
  %r = "terrace.unary"(%a) {kind = "exp"} : (tensor<4xcomplex<f32>>) -> tensor<4xf32>
  return
}

// -----

func.func @attribute_of_strings(%a: tensor<4xf32>) {
  // expected-error @below {{expected integers}}
  %r = "terrace.transpose"(%a) {permutation = ["a"]} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @constant_is_not_dense() {
  // expected-error @below {{expected dense values}}
  %r = "terrace.constant"() {value = 1} : () -> tensor<4xf32>
  return
}

// -----

func.func @constant_of_other_shape() {
  // expected-error @below {{but its operands give float32[2]}}
  %r = "terrace.constant"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<4xf32>
  return
}

// -----

func.func @dynamic_weight() {
  // expected-error @below {{must have a static shape}}
  %r = "terrace.weight"() {key = "w"} : () -> tensor<?xf32, ["n"]>
  return
}

// -----

func.func @float_sizes() {
  // expected-error @below {{needs 1 divisors for float32 elements}}
  %r = "terrace.sizes"() {values = ["n"], divisors = []} : () -> tensor<1xf32>
  return
}

// -----

func.func @too_few_sizes() {
  // expected-error @below {{has 1 values for 2 elements}}
  %r = "terrace.sizes"() {values = ["n"], divisors = []} : () -> tensor<2xi64>
  return
}

// -----

func.func @iota_matrix() {
  // expected-error @below {{must have rank 1}}
  %r = "terrace.iota"() : () -> tensor<2x2xi64>
  return
}

// -----

func.func @missing_attribute(%x: tensor<4xf32>) {
  // expected-error @below {{needs the fields source, permutation}}
  %r = "terrace.transpose"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return
}
