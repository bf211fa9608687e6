// As torch.export writes a program: with symbols for its sizes, and the lines of Python that it came from.
#loc1 = loc("net.py":12:0)
#loc2 = loc("net.py":13:0)
module @module {
  func.func @main(%x: !torch.vtensor<[?,?],f32> loc(#loc1), %y: !torch.vtensor<[?,?],f32>) -> !torch.vtensor<[?,?],complex<f32>> {
    %s0 = torch.symbolic_int "s0" {min_val = 2, max_val = 64} : !torch.int
    %s1 = torch.symbolic_int "s1" {min_val = 16, max_val = 9223372036854775807} : !torch.int
    torch.bind_symbolic_shape %x, [%s0, %s1], affine_map<()[s0, s1] -> (s0, s1)> : !torch.vtensor<[?,?],f32>
    torch.bind_symbolic_shape %y, [%s0, %s1], affine_map<()[s0, s1] -> (s0, s1)> : !torch.vtensor<[?,?],f32>
    %one = torch.constant.int 1
    %none = torch.constant.none
    %0 = torch.aten.add.Tensor %x, %y, %one : !torch.vtensor<[?,?],f32>, !torch.vtensor<[?,?],f32>, !torch.int -> !torch.vtensor<[?,?],f32> loc(#loc1)
    %list = torch.prim.ListConstruct %0, %x : (!torch.vtensor<[?,?],f32>, !torch.vtensor<[?,?],f32>) -> !torch.list<vtensor>
    %twice = torch.aten.cat %list, %one : !torch.list<vtensor>, !torch.int -> !torch.vtensor<[?,?],f32>
    %1 = torch.aten.fft_rfft %twice, %none, %one, %none : !torch.vtensor<[?,?],f32>, !torch.none, !torch.int, !torch.none -> !torch.vtensor<[?,?],complex<f32>> loc(callsite(#loc2 at #loc1))
    return %1 : !torch.vtensor<[?,?],complex<f32>>
  }
}
