"""What Triton 3.9 raises when it compiles for an H100, and how Inductor passes that on."""

NOT_A_POWER = """at 2:41:
def row_kernel(source, target, WIDTH: tl.constexpr):
    columns = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
                                         ^
arange's range must be a power of 2"""
WRONG_TYPES = """at 4:11:
def triton_poi_fused_mul_1(in_ptr0, out_ptr0, XBLOCK: tl.constexpr):
    x0 = tl.arange(0, XBLOCK)
    tmp0 = tl.load(in_ptr0 + x0)
    tmp1 = tmp0 << 2
           ^
invalid operands of type triton.language.float32 and triton.language.float32"""
REGISTERS = """No valid triton configs. PTXASError: PTXAS error: Internal Triton PTX codegen error
`ptxas` stderr:
ptxas fatal   : (C7602) Insufficient registers (32) to compile instruction at line 2004 in function \
triton_poi_fused_mul_1. Try to compile with register target of 94 or higher.
ptxas fatal   : Ptx assembly aborted due to errors"""
SHARED_MEMORY = (
    "No valid triton configs. OutOfResources: out of resource: shared memory, Required: 131072, "
    "Hardware limit: 101376. Reducing block sizes or `num_stages` may help."
)


def from_a_subprocess(kernel, name, text):
    stack = 'Traceback (most recent call last):\n  File "compiler.py", line 80, in make_ir\n    return ast_to_ttir()'
    return f"An exception occurred in a subprocess:\n\nName={kernel}\n{stack}\n{name}: {text}\n"
