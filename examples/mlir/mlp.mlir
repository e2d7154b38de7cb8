// The feed-forward block of a transformer layer, for 128 tokens of width 768.

func.func @expand(%x: memref<128x768xf32>, %w: memref<768x3072xf32>, %h: memref<128x3072xf32>) {
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%h : memref<128x3072xf32>)
  linalg.matmul ins(%x, %w : memref<128x768xf32>, memref<768x3072xf32>)
                outs(%h : memref<128x3072xf32>)
  return
}

func.func @bias_relu(%bias: memref<3072xf32>, %h: memref<128x3072xf32>) {
  %zero = arith.constant 0.0 : f32
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>],
                  iterator_types = ["parallel", "parallel"]}
      ins(%bias : memref<3072xf32>) outs(%h : memref<128x3072xf32>) {
  ^bb0(%b: f32, %value: f32):
    %sum = arith.addf %value, %b : f32
    %relu = arith.maximumf %sum, %zero : f32
    linalg.yield %relu : f32
  }
  return
}

// Adds to %x, which is the residual connection.
func.func @contract(%h: memref<128x3072xf32>, %w: memref<3072x768xf32>, %x: memref<128x768xf32>) {
  linalg.matmul ins(%h, %w : memref<128x3072xf32>, memref<3072x768xf32>)
                outs(%x : memref<128x768xf32>)
  return
}

func.func @mlp(%x: memref<128x768xf32>, %w1: memref<768x3072xf32>, %bias: memref<3072xf32>,
               %w2: memref<3072x768xf32>) {
  %h = memref.alloc() : memref<128x3072xf32>
  call @expand(%x, %w1, %h) : (memref<128x768xf32>, memref<768x3072xf32>, memref<128x3072xf32>) -> ()
  call @bias_relu(%bias, %h) : (memref<3072xf32>, memref<128x3072xf32>) -> ()
  call @contract(%h, %w2, %x) : (memref<128x3072xf32>, memref<3072x768xf32>, memref<128x768xf32>) -> ()
  memref.dealloc %h : memref<128x3072xf32>
  return
}
