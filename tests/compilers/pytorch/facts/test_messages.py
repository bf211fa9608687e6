from compdbg.compilers.pytorch.facts.messages import essence

ADDED = "target: aten.slice.Tensor\n  args[0]: TensorBox(StorageBox())"


def test_what_inductor_adds_to_a_message_is_left_out():
    assert essence(f"too small\n  {ADDED}") == "too small"
    assert essence(ADDED) == ""
    assert essence("target: must be a tensor") == "target: must be a tensor"
