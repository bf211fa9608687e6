import subprocess
import sys

import pytest

from tests.compilers.pytorch.fix.support import advise_and_apply
from tests.support import EXPECTED, only_on

pytestmark = only_on("2.13", because="the programs show its faults")

WITHOUT_FIX = {"recompile_range_bound": "the cure is to compile the body of the loop instead of the function"}


@pytest.mark.slow
def test_the_fix_for_area_upsample_leaves_the_channel_count_dynamic(tmp_path):
    answer, remaining = advise_and_apply("area_upsample", tmp_path)
    assert remaining == []
    assert answer["fixes"][0]["code"].splitlines()[1:] == [f"torch._dynamo.mark_static(x, {dim})" for dim in (2, 3)]
    other_channels = """
import torch, area_upsample
compiled = torch.compile(area_upsample.Enlarge(), dynamic=True)
compiled(torch.randn(1, 3, 15, 19))
with torch.compiler.set_stance("fail_on_recompile"):
    assert compiled(torch.randn(1, 7, 15, 19)).shape == (1, 7, 30, 38)
"""
    subprocess.run([sys.executable, "-c", other_channels], cwd=tmp_path, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_the_first_patch_cures_the_whole_program(name, tmp_path):
    answer, remaining = advise_and_apply(name, tmp_path)
    if name in WITHOUT_FIX:
        assert answer["fixes"] == [], WITHOUT_FIX[name]
    else:
        assert remaining == []
