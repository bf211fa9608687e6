// A block size of 0 makes IREE divide by zero, so the compiler itself dies.
func.func @upscale(%x: !torch.vtensor<[1,8,?,?],f32>) -> !torch.vtensor<[1,2,?,?],f32> attributes {torch.onnx_meta.opset_version = 17 : si64} {
  %active = torch.operator "onnx.Relu"(%x) : (!torch.vtensor<[1,8,?,?],f32>) -> !torch.vtensor<[1,8,?,?],f32>
  %large = torch.operator "onnx.DepthToSpace"(%active) {torch.onnx.blocksize = 0 : si64} : (!torch.vtensor<[1,8,?,?],f32>) -> !torch.vtensor<[1,2,?,?],f32>
  %result = torch.operator "onnx.Neg"(%large) : (!torch.vtensor<[1,2,?,?],f32>) -> !torch.vtensor<[1,2,?,?],f32>
  return %result : !torch.vtensor<[1,2,?,?],f32>
}
