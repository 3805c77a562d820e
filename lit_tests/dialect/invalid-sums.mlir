// RUN: terrace-opt %s --split-input-file --verify-diagnostics

func.func @loops_out_of_order(%a: tensor<4x4xf16>, %c: tensor<4x4xf32>, %other: f32) {
  %r = linalg.generic {
    indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
    iterator_types = ["parallel", "parallel", "reduction"]
  } ins(%a, %a : tensor<4x4xf16>, tensor<4x4xf16>) outs(%c : tensor<4x4xf32>) {
  ^bb0(%x: f16, %y: f16, %t: f32):
    // expected-error @+1 {{needs batch and m loops, then one n}}
    %s = "terrace.contract"(%x, %y, %t) {left_type = f16, right_type = f16, loops = ["n", "m", "k"], group = 0, panel = 0, terms = 1, bound = 0} : (f16, f16, f32) -> f32
    linalg.yield %s : f32
  } -> tensor<4x4xf32>
  return
}

// -----

func.func @another_total(%a: tensor<4x4xf16>, %c: tensor<4x4xf32>, %other: f32) {
  %r = linalg.generic {
    indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
    iterator_types = ["parallel", "parallel", "reduction"]
  } ins(%a, %a : tensor<4x4xf16>, tensor<4x4xf16>) outs(%c : tensor<4x4xf32>) {
  ^bb0(%x: f16, %y: f16, %t: f32):
    // expected-error @+1 {{must take and yield the total}}
    %s = "terrace.contract"(%x, %y, %other) {left_type = f16, right_type = f16, loops = ["m", "n", "k"], group = 0, panel = 0, terms = 1, bound = 0} : (f16, f16, f32) -> f32
    linalg.yield %s : f32
  } -> tensor<4x4xf32>
  return
}

// -----

func.func @another_stored_type(%a: tensor<4x4xf16>, %c: tensor<4x4xf32>, %other: f32) {
  %r = linalg.generic {
    indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
    iterator_types = ["parallel", "parallel", "reduction"]
  } ins(%a, %a : tensor<4x4xf16>, tensor<4x4xf16>) outs(%c : tensor<4x4xf32>) {
  ^bb0(%x: f16, %y: f16, %t: f32):
    // expected-error @+1 {{needs a left factor of i16, not f16}}
    %s = "terrace.contract"(%x, %y, %t) {left_type = bf16, right_type = f16, loops = ["m", "n", "k"], group = 0, panel = 0, terms = 1, bound = 0} : (f16, f16, f32) -> f32
    linalg.yield %s : f32
  } -> tensor<4x4xf32>
  return
}

// -----

func.func @negative_group(%a: tensor<4x4xf16>, %c: tensor<4x4xf32>, %other: f32) {
  %r = linalg.generic {
    indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
    iterator_types = ["parallel", "parallel", "reduction"]
  } ins(%a, %a : tensor<4x4xf16>, tensor<4x4xf16>) outs(%c : tensor<4x4xf32>) {
  ^bb0(%x: f16, %y: f16, %t: f32):
    // expected-error @+1 {{needs a group and a panel of 0 or more}}
    %s = "terrace.contract"(%x, %y, %t) {left_type = f16, right_type = f16, loops = ["m", "n", "k"], group = -1, panel = 0, terms = 1, bound = 0} : (f16, f16, f32) -> f32
    linalg.yield %s : f32
  } -> tensor<4x4xf32>
  return
}

// -----

func.func @right_changes_along_the_rows(%a: tensor<4x4xf16>, %c: tensor<4x4xf32>, %other: f32) {
  %r = linalg.generic {
    indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (m, n)>],
    iterator_types = ["parallel", "parallel", "reduction"]
  } ins(%a, %a : tensor<4x4xf16>, tensor<4x4xf16>) outs(%c : tensor<4x4xf32>) {
  ^bb0(%x: f16, %y: f16, %t: f32):
    // expected-error @+1 {{has a right factor that changes along m}}
    %s = "terrace.contract"(%x, %y, %t) {left_type = f16, right_type = f16, loops = ["m", "n", "k"], group = 0, panel = 0, terms = 1, bound = 0} : (f16, f16, f32) -> f32
    linalg.yield %s : f32
  } -> tensor<4x4xf32>
  return
}

// -----

func.func @outside_a_nest(%x: f32) {
  // expected-error @+1 {{must stand in the body of a linalg.generic}}
  %s = "terrace.transform"(%x, %x, %x) {matrix = dense<1.0> : tensor<2x2xf32>, loops = [0, 1], step = 1} : (f32, f32, f32) -> f32
  return
}
