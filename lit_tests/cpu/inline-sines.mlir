// RUN: terrace-opt %s --inline-sines | FileCheck %s

// CHECK-LABEL: func @single(
// CHECK: arith.extf
// CHECK: math.fma {{.*}} : f64
// CHECK: arith.truncf
// CHECK-NOT: math.cos
// CHECK: return
func.func @single(%x: f32) -> f32 {
  %r = math.cos %x : f32
  return %r : f32
}

// CHECK-LABEL: func @double(
// CHECK-NEXT: math.sin
func.func @double(%x: f64) -> f64 {
  %r = math.sin %x : f64
  return %r : f64
}
