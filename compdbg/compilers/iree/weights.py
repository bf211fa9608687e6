"""Takes the weights out of MLIR text, and puts made-up ones in their place. Every op stays on its line.

A constant stays only if it is part of the code: a scalar, or a few numbers such as a shape, axes or a scale of 0.5.
"""

import math
import re
import struct
import zlib

from compdbg.compilers.iree import syntax

GAP = "…"
MAX_KEPT = 16
"""Elements of one constant. The padding of a tensor of rank 8 has this many."""

_TYPE = r"(?:tensor|vector|memref)<[^<>]*(?:<[^<>]*>[^<>]*)?>"
_NUMBER = r"-?(?:0x[0-9A-Fa-f]+|\d+(?:\.\d*(?:[eE][-+]?\d+)?)?)"
_TYPED = rf"{_NUMBER}(?: : \w+)?"
_CONSTANT = re.compile(
    r"(?P<comment>//[^\n]*)"
    rf'|\b(?:dense|sparse)<(?P<elements>(?:[^>"]+|"[^"\n]*"?)*)>?(?=(?:\s*:\s*(?P<type>{_TYPE}))?)'
    rf'|(?:(?<![\w$.-])(?P<name>[\w$.-]+|"[^"\n]{{1,200}}"): )?"0x(?P<hex>[0-9A-Fa-f]{{8,}})"?'
    rf"|(?P<list>(?:\[|\barray<(?P<element>\w+): ){_TYPED}(?:,\s*{_TYPED})+)"
)
_GAP = re.compile(
    rf"dense<(?P<elements>{GAP})\n*>(?=(?:\s*:\s*(?P<type>{_TYPE}))?)"
    rf'|(?:(?<![\w$.-])(?P<name>[\w$.-]+|"[^"\n]{{1,200}}"): )?"{GAP}(?P<bytes>\d{{1,12}}) bytes"'
    rf"|(?P<list>(?:\[|\barray<\w+: ){GAP}[^\]>]*)"
)
_RESOURCE = re.compile(rf'dense_resource<([\w$.-]+|"[^"\n]*")>\s*:\s*({_TYPE})')
_SIZING = re.compile(r'"onnx\.(?:(?:Resize|Upsample)"\([^,)]*,|Range"\()([^)]*)\)')
"""The operands of these ops are floats that decide a shape."""
_RESULT = re.compile(rf"[ \t]*({syntax.VALUE}) = ")
_INDICES = re.compile(r"index|[su]?i(?:32|64)")
_FORMATS = {"f16": "e", "f32": "f", "f64": "d"}


def hidden(text: str) -> str:
    """With `GAP` for each weight. The text may be a part of a program, or a message that quotes one."""
    sizing = {name for operands in _SIZING.findall(text) for name in syntax.split(operands)}
    resources = {found[1]: found for found in _RESOURCE.finditer(text)}

    def is_code(type: str | None, payload: str | bytes, at: int) -> bool:
        shape = syntax.shape_of(type) if type else None
        if shape is None or None in shape:
            return False
        element, is_small = syntax.element_of(type or ""), math.prod(filter(None, shape)) <= MAX_KEPT
        is_splat = isinstance(payload, str) and not payload.lstrip().startswith(("[", '"'))
        if not (is_small or is_splat):
            return False
        result = _RESULT.match(text, text.rfind("\n", 0, at) + 1)
        if _INDICES.fullmatch(element) or (result and result[1] in sizing) or (is_splat and not shape):
            return True
        return payload in ("true", "false") or _are_round(_numbers(payload, element), is_splat or element[0] in "fb")

    def hide(found: re.Match[str]) -> str:
        if found["comment"]:
            return "//" + hidden(found[0][2:].replace("//", "\0")).replace("\0", "//")
        if found["list"]:
            return _hidden_list(found[0], found["element"])
        if found["hex"]:
            use, size = resources.get(found["name"]), len(found["hex"]) // 2
            # A resource begins with its alignment.
            content = bytes.fromhex(found["hex"][8 : 2 * size]) if size <= 4 + 8 * MAX_KEPT else None
            kept = use and content is not None and is_code(use[2], content, use.start())
            return found[0] if kept else f'{text[found.start() : found.start("hex") - 2]}{GAP}{size} bytes"'
        kept = is_code(found["type"] or _type_before(found), found["elements"], found.start())
        return found[0] if kept or not found["elements"] else f"dense<{GAP}" + "\n" * found[0].count("\n") + ">"

    return _CONSTANT.sub(hide, text)


def without_numbers(output: str) -> str:
    """For what a compiler said of a program with weights, which its passes may have folded into single numbers."""
    return re.sub(rf"((?:\bconstant[ (]|\bvalue = |\bdense<)){_NUMBER}", rf"\1{GAP}", output)


def filled(text: str) -> str:
    """What `hidden` gave, as a program again. Passes would fold weights that are alike or uniform, so none are."""
    resources = dict(_RESOURCE.findall(text))

    def fill(found: re.Match[str]) -> str:
        seed = zlib.crc32(str(found.start()).encode())
        if found["list"]:
            return re.sub(rf"{GAP}(?= : [su]?i)", "1", found[0]).replace(GAP, "1" if "<i" in found[0] else "0.3")
        if found["bytes"]:
            type, size = resources.get(found["name"], "i8"), max(0, min(int(found["bytes"]), 2**31) - 4)
            digits = "40000000" + _made_up(syntax.element_of(type), size, seed)
            return found[0].replace(f"{GAP}{found['bytes']} bytes", f"0x{digits}")
        type = found["type"] or _type_before(found) or ""
        element, count = syntax.element_of(type), math.prod(each or 0 for each in syntax.shape_of(type) or ())
        digits = _made_up(element, min(count * _width(element), 2**31), seed)
        return found[0].replace(GAP, "true" if element == "i1" else f'"0x{digits}"')

    return _GAP.sub(fill, text)


def _type_before(found: re.Match[str]) -> str | None:
    """As in `memref.global @w : memref<2xf32> = dense<[1.0, 2.0]>`."""
    before = re.search(rf"({_TYPE}) = $", found.string[max(0, found.start() - 300) : found.start()])
    return before[1] if before else None


def _hidden_list(text: str, element: str | None) -> str:
    """ONNX has weights in attributes too. A plain list of whole numbers is a list of dimensions."""
    start = text.index(":") + 1 if element else 1
    numbers = re.findall(rf"(?<![\w.])({_NUMBER})", text[start:])
    is_float = any("." in each for each in numbers)
    if is_float and len(numbers) <= MAX_KEPT and _are_round(_numbers(text[start:], "f64"), True):
        return text
    if not is_float and (len(numbers) <= MAX_KEPT or " : " not in text):
        return text
    return text[:start] + re.sub(rf"(?<![\w.]){_NUMBER}", GAP, text[start:])


def _numbers(payload: str | bytes, element: str) -> list[float] | None:
    if isinstance(payload, str) and not payload.startswith('"'):
        # Infinities and NaNs are spelt in hexadecimal.
        written = re.findall(rf"(?<![\w.]){_NUMBER}", payload)
        return [math.inf if re.match(r"0x[7F]F|0x[7F]C", x) else math.nan if "x" in x else float(x) for x in written]
    if isinstance(payload, bytes) and element in _FORMATS and len(payload) % _width(element) == 0:
        return [number for (number,) in struct.iter_unpack(f"<{_FORMATS[element]}", payload)]
    return None


def _are_round(numbers: list[float] | None, may_be_code: bool) -> bool:
    """No training gives such numbers. Several small integers may be quantized weights, though."""
    return (
        may_be_code and bool(numbers) and all(math.isinf(x) or (abs(x) <= 8 and x * 4 % 1 == 0) for x in numbers or ())
    )


def _width(element: str) -> int:
    bits = re.search(r"\d+", element)
    return max(1, int(bits[0]) // 8 if bits else 8) * (2 if element.startswith("complex") else 1)


def _made_up(element: str, size: int, seed: int) -> str:
    """`size` bytes in hexadecimal: floats near 1, or integers that are 0 or 1 and so are valid as indices."""
    width, is_integer = _width(element), bool(re.fullmatch(r"index|[su]?i\d+", element))
    lows = [
        (index if index < 2 else seed >> index) & 1 if is_integer else seed >> index & 0x3E | 1 for index in range(23)
    ]
    top = 0 if is_integer or width == 1 else 0x3E
    period = b"".join((low | top << 8 * (width - 1)).to_bytes(width, "little") for low in lows)
    return (period * (size // len(period) + 1))[:size].hex().upper()
