// RUN: terrace-opt %s --split-input-file --verify-diagnostics

func.func @gives_its_destination(%x: tensor<1x9xf32>, %p: tensor<1x9x2xi64>) {
  // expected-error @below {{must give its destination}}
  %r = "terrace.sort_runs"(%x, %p) {element = f32, descending = false, length = 16} : (tensor<1x9xf32>, tensor<1x9x2xi64>) -> tensor<1x9xi64>
  return
}

// -----

func.func @a_run_is_a_power_of_two(%x: tensor<1x9xf32>, %p: tensor<1x9x2xi64>) {
  // expected-error @below {{needs a power of two keys}}
  %r = "terrace.sort_runs"(%x, %p) {element = f32, descending = false, length = 9} : (tensor<1x9xf32>, tensor<1x9x2xi64>) -> tensor<1x9x2xi64>
  return
}

// -----

func.func @elements_are_as_noted(%x: tensor<1x9xf32>) {
  // expected-error @below {{needs 2 axes of i32}}
  %r = "terrace.scan_parts"(%x, %x, %x) {kind = "add", element = i32, length = 0} : (tensor<1x9xf32>, tensor<1x9xf32>, tensor<1x9xf32>) -> tensor<1x9xf32>
  return
}

// -----

func.func @a_round_is_one_of_its_rounds(%p: tensor<1x9x2xi64>) {
  // expected-error @below {{one of its rounds}}
  %r = "terrace.merge_runs"(%p, %p) {length = 4, number = 2, rounds = 2, count = 0} : (tensor<1x9x2xi64>, tensor<1x9x2xi64>) -> tensor<1x9x2xi64>
  return
}
