import pytest

from compdbg.compilers.iree import program, syntax
from compdbg.compilers.iree.inference import infer
from compdbg.compilers.iree.pinning import pinned
from tests.compilers.iree.support import PROGRAMS, needs_iree, studied

pytestmark = needs_iree


def shapes(read, sizes):
    return {read.names[name]: sizes.shape(value) for name, value in read.values.items()}


def with_sizes(name, numbers):
    read, sizes = studied(name)
    pins = {place: numbers[size.name] for size in sizes.free if size.name in numbers for place in size.places}
    (inferred,) = infer(read, [pins])
    return inferred.problem or pinned(read, pins, inferred.shapes)


@pytest.mark.parametrize(
    ("name", "value", "shape"),
    [
        ("matmul_ok", "result", ("a.size(0)", "b.size(1)")),
        ("rfft", "bins", (4, "bins.size(1)")),
        ("sort", "order", (4, "scores.size(1)")),
        ("constant_of_shape", "mask", ("ones.size(0)", "ones.size(1)", 1)),
        ("exported", "y", ("x.size(0)", "x.size(1)")),
        ("exported", "twice", ("x.size(0)", "twice.size(1)")),
        ("halves", "squares", (4, "front.size(1)")),
        ("stablehlo", "bins", ("a.size(0)", 5)),
        ("two_functions", "signal", (4, "weights.size(1)")),
    ],
)
def test_a_dimension_is_named_for_the_value_that_first_has_it(name, value, shape):
    assert shapes(*studied(name))[value] == shape


@pytest.mark.parametrize(
    ("name", "numbers", "expected"),
    [
        ("rfft", {"signal.size(1)": 9}, "-> !torch.vtensor<[4,5],complex<f32>> {"),
        ("constant_of_shape", {"ones.size(0)": 3}, "return %mask : !torch.vtensor<[3,?,1],f32>"),
        ("matmul_ok", {"a.size(0)": 3}, "tensor.empty(%columns) : tensor<3x?xf32>"),
        (
            "matmul_ok",
            {"a.size(0)": 3, "a.size(1)": 7, "b.size(1)": 5},
            "ins(%a, %b : tensor<3x7xf32>, tensor<?x5xf32>)",
        ),
        ("exported", {"x.size(1)": 20}, "-> !torch.vtensor<[?,21],complex<f32>> loc(callsite"),
        ("halves", {"rows.size(1)": 6}, "%rows = tensor.cast %fixed_rows : tensor<4x6xf32> to tensor<4x?xf32>"),
    ],
)
def test_sizes_are_carried_through_the_users_own_text(name, numbers, expected):
    result = with_sizes(name, numbers)

    assert expected in result.text
    assert result.module is not None
    assert len(result.lines) == len(studied(name)[0].lines)


def test_three_by_five_gives_the_static_program_among_the_fixtures():
    result = with_sizes("constant_of_shape", {"ones.size(0)": 3, "ones.size(1)": 5})

    assert result.lines[1:] == (PROGRAMS / "constant_of_shape_static.mlir").read_text().split("\n")[1:]


@pytest.mark.parametrize(
    ("name", "numbers", "why"),
    [
        ("matmul_ok", {"a.size(1)": 4, "b.size(0)": 5}, "linalg.matmul"),
        ("two_functions", {"x_in_project.size(1)": 4, "weights.size(0)": 5}, "self[1]=4, mat2[0]=5"),
        ("stablehlo", {"a.size(0)": 4, "b.size(0)": 5}, "stablehlo.add"),
    ],
)
def test_sizes_that_contradict_each_other_are_rejected_with_the_reason(name, numbers, why):
    assert why in with_sizes(name, numbers)


@pytest.mark.parametrize("path", sorted(PROGRAMS.glob("*.mlir")), ids=lambda path: path.stem)
def test_what_is_written_back_is_the_same_program(path):
    def outline(read):
        return [
            (op.name, op.settings(), [each.type for each in (*op.operands, *op.results)]) for op in read.module.walk()
        ]

    read = program.read(path.name, path.read_text())

    assert outline(program.read(path.name, syntax.write(read.module))) == outline(read)
