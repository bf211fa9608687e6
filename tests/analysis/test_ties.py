import pytest
import torch
import torch.nn.functional as F

import compdbg
from compdbg.compilers.pytorch.runner.copy import samples
from tests.support import cli

SCALE = 2.0


def recorded(function, *calls, **options):
    compiled = torch.compile(function, backend="eager", **options)
    with compdbg.record() as recording:
        for each in calls:
            compiled(*(torch.ones(one) if isinstance(one, tuple) else one for one in each))
    return recording, compiled


def masked(ids, mask):
    return (ids * mask).sum(1)


def apart(a, b):
    return a.sum() + b.sum()


def decode(new, mask, cache, position):
    return (torch.cat([cache, new], 1) * mask).sum() + position


def test_sizes_that_changed_together_follow_each_other_as_torch_confirms():
    recording, compiled = recorded(masked, [(2, 5), (2, 5)], [(2, 7), (2, 7)])
    assert [*map(str, recording.ties)] == ["mask.size(1) = ids.size(1)"]
    for name in ("ids.size(1)", "mask.size(1)"):
        prediction = recording.whatif({name: 30})
        assert (prediction.verdict, prediction.sizes["ids.size(1)"], prediction.sizes["mask.size(1)"]) == (
            "reuse",
            30,
            30,
        )
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled(torch.ones(2, 30), torch.ones(2, 30))


def test_naming_both_sizes_undoes_a_tie_and_such_a_call_is_invalid():
    recording, _ = recorded(masked, [(2, 5), (2, 5)], [(2, 7), (2, 7)])
    sizes = {"ids.size(1)": 30, "mask.size(1)": 7}
    assert recording.whatif(sizes).verdict == "recompile"
    assert recording.probe(sizes).outcome == "invalid"


def test_a_mask_is_as_long_as_the_cache_and_the_new_tokens():
    recording, _ = recorded(decode, *([(2, 1), (2, n + 1), (2, n), n] for n in (5, 6)))
    sizes = recording.whatif({"position": 40, "new.size(1)": 3}).sizes
    assert (sizes["cache.size(1)"], sizes["mask.size(1)"]) == (40, 43)
    assert recording.whatif({"mask.size(1)": 10}).sizes["position"] == 9


def test_the_sides_of_one_image_and_sizes_that_only_happen_to_be_equal_are_free():
    assert recorded(apart, [(4, 4), (3,)], [(6, 6), (3,)])[0].ties == ()
    recording, _ = recorded(apart, [(4,), (4,)])
    assert recording.explore({"a.size(0)": [4, 5]}).follows == {}


def test_eager_mode_shows_the_ties_of_a_single_call(tmp_path):
    recording, _ = recorded(lambda new, keep, cache: decode(new, keep, cache, 0), [(4, 1), (4, 5), (4, 4)])
    size_map = recording.explore({"cache.size(1)": range(1, 30), "new.size(0)": range(1, 4)})
    assert {region.outcome for region in size_map.regions} == {"ok"}
    assert size_map.follows.keys() == {"keep.size(0)", "keep.size(1)", "cache.size(0)"}
    recording.save(tmp_path / "a.compdbg")
    assert compdbg.load(tmp_path / "a.compdbg").whatif({"cache.size(1)": 9}).sizes["keep.size(1)"] == 10


def test_a_probe_learns_a_tie_where_it_needs_one():
    outcome = recorded(lambda ids, keep: ids * keep, [(2, 5), (2, 5)])[0].probe({"ids.size(1)": 9})
    assert (outcome.outcome, outcome.sizes) == ("ok", {"ids.size(1)": 9, "keep.size(1)": 9})


def test_a_shortcut_of_eager_mode_hides_no_tie():
    def weighted(ids, weights):
        return ids * weights if torch.compiler.is_compiling() or not weights.all() else ids

    size_map = recorded(weighted, [(2, 5), (2, 5)])[0].explore({"ids.size(1)": range(2, 9)})
    assert (size_map.follows.keys(), {each.outcome for each in size_map.regions}) == ({"weights.size(1)"}, {"ok"})


def fitted(weights, length):
    """Cuts or pads, as libraries do with a mask, so that no length is an error."""
    return F.pad(weights, (0, length - weights.size(1)))


def test_no_name_ties_a_size_and_the_answer_says_what_is_undecided():
    def score(tokens, tokens_mask):
        return tokens.sum() + tokens_mask.sum()

    recording, _ = recorded(score, [(2, 5), (2, 5)], dynamic=True)
    prediction = recording.whatif({"tokens.size(1)": 9})
    assert (recording.ties, prediction.undecided) == ((), {"tokens_mask.size(1)": "tokens.size(1)"})
    assert prediction.verdict == "recompile"
    assert "if tokens_mask.size(1) follows tokens.size(1), which nothing has shown, the call reuses" in str(prediction)
    assert recording.probe({"tokens.size(1)": 9}).sizes == {"tokens.size(1)": 9}
    assert recording.whatif({"tokens.size(1)": 9, "tokens_mask.size(1)": 5}).undecided == {}


def test_an_input_that_is_cut_or_padded_to_fit_follows_the_one_that_it_is_fitted_to():
    def translate(source, target, target_mask, keep):
        return (source * fitted(target_mask, source.size(1))).sum() + (target * fitted(keep, target.size(1))).sum()

    recording, _ = recorded(translate, [(2, 6)] * 4)
    assert recording.probe({"target.size(1)": 9}).sizes == {"target.size(1)": 9, "keep.size(1)": 9}
    assert recording.probe({"target_mask.size(1)": 9}).sizes == {"target_mask.size(1)": 9, "source.size(1)": 9}
    assert recording.whatif({"source.size(1)": 4}).sizes["target_mask.size(1)"] == 4


def test_a_fitted_input_covers_the_size_of_a_cache_that_eager_mode_shows():
    def step(new, keep, cache):
        whole = torch.cat([cache.sum(1), new], 1)
        return whole * fitted(keep, whole.size(1))

    recording, _ = recorded(step, [(3, 1), (3, 7), (3, 6, 6)])
    assert recording.probe({"new.size(1)": 4}).sizes["keep.size(1)"] == 10
    assert [*map(str, recording.ties)] == ["keep.size(1) = cache.size(2) + new.size(1)"]


def test_a_mask_that_is_cut_short_still_lets_something_through():
    padded = torch.tensor([[0, 0, 0, 1], [1, 1, 0, 0]])
    assert samples.tiled(padded, (2, 2), vary=True).tolist() == [[0, 1], [1, 1]]
    corner = samples.take_corner(padded, 1024, bytearray(), [])
    assert samples.corner_values(corner, torch.long, None).all()


class Blur(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel_size, self.strides, self.centred = 5, (1, 1), False

    def forward(self, x):
        padded = F.pad(x, [self.kernel_size // 2] * 4, mode="reflect")
        blurred = F.avg_pool2d(padded, self.kernel_size, self.strides) * SCALE
        return blurred - blurred.mean() if self.centred else blurred


@pytest.fixture(scope="module")
def blur():
    return recorded(Blur(), [(1, 2, 6, 6)])[0]


@pytest.mark.parametrize(
    ("name", "same", "other"),
    [("self.kernel_size", 5, 7), ("self.strides[1]", 1, 2), ("self.centred", False, True), ("SCALE", 2.0, 0.5)],
)
def test_an_attribute_or_a_global_can_be_set(blur, name, same, other):
    assert [blur.whatif({name: each}).verdict for each in (same, other)] == ["reuse", "recompile"]
    assert [(found.outcome, found.compiles) for found in (blur.probe({name: each}) for each in (other, same))] == [
        ("ok", 1),
        ("ok", 0),
    ]


def test_the_kernel_sizes_that_work_are_mapped(blur):
    size_map = blur.explore({"self.kernel_size": [3, 5, 11, 13, 21]})
    found = {size: size_map.at({"self.kernel_size": size}) for size in (3, 5, 11, 13, 21)}
    assert [each.outcome for each in found.values()] == ["ok", "ok", "ok", "invalid", "invalid"]
    assert (found[5].verdict, found[3].verdict, found[21].condition) == (
        "reuse",
        "recompile",
        "self.kernel_size in (13, 21)",
    )
    with pytest.raises(compdbg.CompdbgError, match="outside this map"):
        size_map.at({"self.kernel_size": 4})


@pytest.mark.slow
def test_floats_flags_and_uneven_lists_are_mapped_from_the_command_line(blur, tmp_path):
    blur.save(tmp_path / "a.compdbg")
    ranges = ("--range", "SCALE=0.5,2.0", "--range", "self.centred=false,true", "--range", "x.size(0)=1,2,8")
    done = cli("explore", "a.compdbg", "--trust", *ranges, cwd=tmp_path)
    assert "SCALE == 2.0 and self.centred == False and x.size(0) == 1\n      ok; reuses" in done.stdout, done


def test_what_becomes_of_an_attribute_after_a_graph_break_is_unknown():
    class Broken(torch.nn.Module):
        k = 2

        def forward(self, x):
            x = x + 1
            torch._dynamo.graph_break()
            return x * self.k

    recording, _ = recorded(Broken(), [(3,)])
    assert recording.whatif({"self.k": 3}).verdict == "unknown"
    assert recording.probe({"self.k": 3}).compiles == 1
