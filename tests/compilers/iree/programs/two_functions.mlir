// The second function fails, within one that it calls.
func.func @healthy(%x: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32> {
  %y = torch.aten.relu %x : !torch.vtensor<[?],f32> -> !torch.vtensor<[?],f32>
  return %y : !torch.vtensor<[?],f32>
}
func.func private @bins(%signal: !torch.vtensor<[4,?],f32>) -> !torch.vtensor<[4,?],complex<f32>> {
  %none = torch.constant.none
  %last = torch.constant.int -1
  %bins = torch.aten.fft_rfft %signal, %none, %last, %none : !torch.vtensor<[4,?],f32>, !torch.none, !torch.int, !torch.none -> !torch.vtensor<[4,?],complex<f32>>
  return %bins : !torch.vtensor<[4,?],complex<f32>>
}
func.func @project(%x: !torch.vtensor<[4,?],f32>, %weights: !torch.vtensor<[?,?],f32>) -> !torch.vtensor<[4,?],complex<f32>> {
  %product = torch.aten.mm %x, %weights : !torch.vtensor<[4,?],f32>, !torch.vtensor<[?,?],f32> -> !torch.vtensor<[4,?],f32>
  %result = call @bins(%product) : (!torch.vtensor<[4,?],f32>) -> !torch.vtensor<[4,?],complex<f32>>
  return %result : !torch.vtensor<[4,?],complex<f32>>
}
