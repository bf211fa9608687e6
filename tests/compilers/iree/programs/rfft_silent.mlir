// rfft.mlir with a dynamic batch instead. It fails, and IREE prints nothing.
func.func @spectrum(%signal: !torch.vtensor<[?,8],f32>) -> !torch.vtensor<[?,5],complex<f32>> {
  %none = torch.constant.none
  %last = torch.constant.int -1
  %bins = torch.aten.fft_rfft %signal, %none, %last, %none : !torch.vtensor<[?,8],f32>, !torch.none, !torch.int, !torch.none -> !torch.vtensor<[?,5],complex<f32>>
  return %bins : !torch.vtensor<[?,5],complex<f32>>
}
