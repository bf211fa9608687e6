// Squares the first half of each row. The slice is handed its size, so its type cannot simply be changed.
!rows = tensor<4x?xf32>
func.func @halves(%rows: !rows) -> tensor<4x?xf32> {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %length = tensor.dim %rows, %c1 : !rows
  %half = arith.divui %length, %c2 : index
  %front = tensor.extract_slice %rows[0, 0] [4, %half] [1, 1] : !rows to tensor<4x?xf32>
  %empty = tensor.empty(%half) : tensor<4x?xf32>
  %squares = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%front : tensor<4x?xf32>) outs(%empty : tensor<4x?xf32>) {
  ^bb0(%in: f32, %out: f32):
    %square = arith.mulf %in, %in : f32
    linalg.yield %square : f32
  } -> tensor<4x?xf32>
  return %squares : tensor<4x?xf32>
}
