// RUN: terrace-opt %s --split-input-file --verify-diagnostics

func.func @reshape_loses_elements(%a: tensor<2x3xf32>) {
  // expected-error @below {{cannot reshape float32[2, 3] to [5]}}
  %r = "terrace.reshape"(%a) : (tensor<2x3xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @repeated_axis(%a: tensor<2x3xf32>) {
  // expected-error @below {{[0, 0] does not permute the axes}}
  %r = "terrace.transpose"(%a) {permutation = [0, 0]} : (tensor<2x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @broadcast_of_long_axis(%a: tensor<2x3xf32>) {
  // expected-error @below {{cannot broadcast float32[2, 3] to [4, 3]}}
  %r = "terrace.broadcast"(%a) : (tensor<2x3xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @slice_lacks_an_axis(%a: tensor<2x3xf32>) {
  // expected-error @below {{needs one start, step and size for each axis}}
  %r = "terrace.slice"(%a) {starts = [0], steps = [1]} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @zero_step(%a: tensor<6xf32>) {
  // expected-error @below {{a slice's step cannot be zero}}
  %r = "terrace.slice"(%a) {starts = [0], steps = [0]} : (tensor<6xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @slice_past_the_end(%a: tensor<6xf32>) {
  // expected-error @below {{reads index 6 of an axis of size 6}}
  %r = "terrace.slice"(%a) {starts = [2], steps = [2]} : (tensor<6xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @slice_before_the_start(%a: tensor<6xf32>) {
  // expected-error @below {{reads index -1 of an axis of size 6}}
  %r = "terrace.slice"(%a) {starts = [1], steps = [-1]} : (tensor<6xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @concat_axis(%a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{has no axis 1}}
  %r = "terrace.concat"(%a, %b) {axis = 1} : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @concat_sizes_differ(%a: tensor<2x4xf32>, %b: tensor<3x5xf32>) {
  // expected-error @below {{cannot join float32[2, 4] and float32[3, 5] along axis 0}}
  %r = "terrace.concat"(%a, %b) {axis = 0} : (tensor<2x4xf32>, tensor<3x5xf32>) -> tensor<5x4xf32>
  return
}

// -----

func.func @pad_mode(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @below {{has the unknown mode 'mirror'}}
  %r = "terrace.pad"(%a, %b) {low = [1], high = [2], mode = "mirror"}
    : (tensor<4xf32>, tensor<f32>) -> tensor<7xf32>
  return
}

// -----

func.func @pad_lacks_an_axis(%a: tensor<4x4xf32>, %b: tensor<f32>) {
  // expected-error @below {{needs two amounts for each axis}}
  %r = "terrace.pad"(%a, %b) {low = [1], high = [2], mode = "constant"}
    : (tensor<4x4xf32>, tensor<f32>) -> tensor<7x4xf32>
  return
}

// -----

func.func @pad_fill(%a: tensor<4xf32>, %b: tensor<1xf32>) {
  // expected-error @below {{needs a float32 scalar fill}}
  %r = "terrace.pad"(%a, %b) {low = [1], high = [2], mode = "constant"}
    : (tensor<4xf32>, tensor<1xf32>) -> tensor<7xf32>
  return
}

// -----

func.func @negative_pad(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @below {{cannot pad by a negative amount}}
  %r = "terrace.pad"(%a, %b) {low = [-1], high = [2], mode = "constant"}
    : (tensor<4xf32>, tensor<f32>) -> tensor<5xf32>
  return
}

// -----

func.func @gather_axis(%a: tensor<9xf32>, %b: tensor<2xi64>) {
  // expected-error @below {{has no axis 1}}
  %r = "terrace.gather"(%a, %b) {axis = 1, wrap = true}
    : (tensor<9xf32>, tensor<2xi64>) -> tensor<2xf32>
  return
}

// -----

func.func @float_indices(%a: tensor<9xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{indices must be signed integers, not float32}}
  %r = "terrace.gather"(%a, %b) {axis = 0, wrap = true}
    : (tensor<9xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @scatter_into_a_scalar(%a: tensor<f32>, %b: tensor<2xi64>, %c: tensor<2xf32>) {
  // expected-error @below {{cannot update a row of a scalar}}
  %r = "terrace.scatter"(%a, %b, %c) {kind = "replace", wrap = true}
    : (tensor<f32>, tensor<2xi64>, tensor<2xf32>) -> tensor<f32>
  return
}

// -----

func.func @scatter_by_a_matrix(%a: tensor<9xf32>, %b: tensor<2x1xi64>, %c: tensor<2xf32>) {
  // expected-error @below {{needs a list of signed indices, not int64[2, 1]}}
  %r = "terrace.scatter"(%a, %b, %c) {kind = "replace", wrap = true}
    : (tensor<9xf32>, tensor<2x1xi64>, tensor<2xf32>) -> tensor<9xf32>
  return
}

// -----

func.func @scatter_of_other_rows(%a: tensor<9x4xf32>, %b: tensor<2xi64>, %c: tensor<2x3xf32>) {
  // expected-error @below {{needs float32[2, 4] updates, not float32[2, 3]}}
  %r = "terrace.scatter"(%a, %b, %c) {kind = "replace", wrap = true}
    : (tensor<9x4xf32>, tensor<2xi64>, tensor<2x3xf32>) -> tensor<9x4xf32>
  return
}

// -----

func.func @float_mask(%a: tensor<4xf32>) {
  // expected-error @below {{needs a bool mask, not float32}}
  %r = "terrace.nonzero"(%a) : (tensor<4xf32>) -> tensor<?x1xi64, ["_0", 1]>
  return
}

// -----

func.func @rows_named_by_the_user(%a: tensor<4xi1>) {
  // expected-error @below {{must count its rows with a data symbol}}
  %r = "terrace.nonzero"(%a) : (tensor<4xi1>) -> tensor<?x1xi64, ["n", 1]>
  return
}
