// A Fourier transform in StableHLO, of a sum with a dynamic batch.
func.func @mix(%a: tensor<?x8xf32>, %b: tensor<?x8xf32>) -> tensor<?x5xcomplex<f32>> {
  %sum = stablehlo.add %a, %b : tensor<?x8xf32>
  %bins = stablehlo.fft %sum, type = RFFT, length = [8] : (tensor<?x8xf32>) -> tensor<?x5xcomplex<f32>>
  return %bins : tensor<?x5xcomplex<f32>>
}
