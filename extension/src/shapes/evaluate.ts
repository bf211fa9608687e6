/** Evaluates expressions as compdbg/shapes/evaluate.py does. test/vectors.json binds the two. */

import { type Expr, parseFloatText, type Scalar, type Values } from "./expr";
import * as py from "./numbers";
import { NoValue, type Real } from "./numbers";

export { NoValue };

type Operation = (values: Scalar[]) => Scalar;

const WRONG_TYPE = new NoValue("undefined", "an operand of the wrong type");

function real(value: Scalar | undefined): Real {
  if (typeof value === "bigint" || typeof value === "number") return value;
  if (typeof value === "boolean") return BigInt(value);
  throw WRONG_TYPE;
}

function integer(value: Scalar | undefined): bigint {
  const number = real(value);
  if (typeof number === "number") throw WRONG_TYPE;
  return number;
}

function isTrue(value: Scalar): boolean {
  return typeof value === "number" ? value !== 0 : Boolean(value);
}

/** Python's `==`. JavaScript compares a bigint with a number exactly, as Python does. */
export function equal(a: Scalar | undefined, b: Scalar | undefined): boolean {
  if (a === b) return true;
  const isNumber = (value: unknown) => ["bigint", "number", "boolean"].includes(typeof value);
  return isNumber(a) && isNumber(b) && real(a) <= real(b) && real(a) >= real(b);
}

function taking(count: number, operation: Operation): Operation {
  return (values) => {
    if (values.length !== count) throw WRONG_TYPE;
    return operation(values);
  };
}

const unary = (compute: (a: Real) => Scalar) => taking(1, ([a]) => compute(real(a)));
const binary = (compute: (a: Real, b: Real) => Scalar) => taking(2, ([a, b]) => compute(real(a), real(b)));

function fold(step: (a: Scalar, b: Scalar) => Scalar): Operation {
  return (values) => {
    real(values[0]);
    return values.reduce(step);
  };
}

function arithmetic(ints: (a: bigint, b: bigint) => bigint, floats: (a: number, b: number) => number) {
  return (left: Scalar, right: Scalar): Real => {
    const [a, b] = [real(left), real(right)];
    return typeof a === "bigint" && typeof b === "bigint" ? ints(a, b) : floats(py.toFloat(a), py.toFloat(b));
  };
}

function bitwise(compute: (a: bigint, b: bigint) => bigint): Operation {
  return taking(2, ([a, b]) => {
    const result = compute(integer(a), integer(b));
    return typeof a === "boolean" && typeof b === "boolean" ? result === 1n : result;
  });
}

/** 1 if the sizes, then the strides, describe memory with no gap and no overlap. */
function isDense(layout: Scalar[]): bigint {
  const rank = layout.length / 2;
  if (!Number.isInteger(rank)) throw WRONG_TYPE;
  const dims = layout.slice(rank).map((stride, dim) => ({ stride: real(stride), size: real(layout[dim]) }));
  let expected: Real = 1n;
  for (const { stride, size } of dims.sort((a, b) => Number(a.stride > b.stride) - Number(a.stride < b.stride))) {
    if (equal(size, 1n) || (rank === 1 && size < 2)) continue;
    if (!equal(stride, expected)) return 0n;
    expected = multiply(expected, size);
  }
  return 1n;
}

// prettier-ignore
const add = arithmetic((a, b) => a + b, (a, b) => a + b),
  subtract = arithmetic((a, b) => a - b, (a, b) => a - b),
  multiply = arithmetic((a, b) => a * b, (a, b) => a * b);

const MATH = ["sqrt", "exp", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh"] as const;

const OPERATIONS = new Map<string, Operation>(
  Object.entries({
    ...Object.fromEntries(MATH.map((name) => [name, unary(py.checked(Math[name]))])),
    log: unary(py.logarithm(Math.log)),
    log2: unary(py.logarithm(Math.log2)),
    floor: unary((a) => py.toInteger(a, Math.floor)),
    ceil: unary((a) => py.toInteger(a, Math.ceil)),
    trunc: unary((a) => py.toInteger(a, Math.trunc)),
    isnan: unary((a) => Number.isNaN(py.toFloat(a))),
    neg: unary((a) => -a),
    abs: unary((a) => (typeof a === "bigint" ? py.abs(a) : Math.abs(a))),
    tofloat: unary(py.toFloat),
    add: fold(add),
    mul: fold(multiply),
    min: fold((a, b) => (real(b) < real(a) ? b : a)),
    max: fold((a, b) => (real(b) > real(a) ? b : a)),
    sub: binary(subtract),
    truediv: binary(py.divide),
    floordiv: binary((a, b) => py.divmod(a, b)[0]),
    mod: binary((a, b) => py.divmod(a, b)[1]),
    pow: binary(py.power),
    lshift: binary((a, b) => py.shift(integer(a), integer(b), "left")),
    rshift: binary((a, b) => py.shift(integer(a), integer(b), "right")),
    bitand: bitwise((a, b) => a & b),
    bitor: bitwise((a, b) => a | b),
    bitxor: bitwise((a, b) => a ^ b),
    lt: binary((a, b) => a < b),
    le: binary((a, b) => a <= b),
    gt: binary((a, b) => a > b),
    ge: binary((a, b) => a >= b),
    eq: taking(2, ([a, b]) => equal(a, b)),
    ne: taking(2, ([a, b]) => !equal(a, b)),
    not: taking(1, ([a]) => !isTrue(a ?? null)),
    round: (values) => py.round(real(values[0]), values.length > 1 ? integer(values[1]) : undefined),
    dense: isDense,
    distinct: (values) => values.every((a, i) => values.slice(0, i).every((b) => !equal(a, b))),
  } satisfies Record<string, Operation>),
);

/** The value of an expression, or why it has none. */
export function evaluate(expr: Expr, values: Values): Scalar | NoValue {
  if (typeof expr === "string") {
    const value = values.get(expr);
    return value === undefined ? new NoValue("unknown", expr) : value;
  }
  if (typeof expr !== "object") return typeof expr === "number" ? BigInt(expr) : expr;
  const head = expr[0];
  const operation = OPERATIONS.get(head);
  if (operation) return apply(operation, expr, values);
  switch (head) {
    case "and":
    case "or":
      return connect(expr.slice(1), values, head === "or");
    case "if": {
      const condition = evaluate(expr[1] as Expr, values);
      return condition instanceof NoValue ? condition : evaluate(expr[isTrue(condition) ? 2 : 3] as Expr, values);
    }
    case "none":
      return null;
    case "int":
      return BigInt(expr[1] as string);
    case "float":
      return parseFloatText(expr[1] as string);
    case "str":
      return expr[1] as string;
    default:
      return new NoValue("unknown", head === "unknown" ? (expr[1] as string) : head);
  }
}

function apply(operation: Operation, expr: readonly Expr[], values: Values): Scalar | NoValue {
  const operands: Scalar[] = [];
  for (let index = 1; index < expr.length; index++) {
    const value = evaluate(expr[index] as Expr, values);
    if (value instanceof NoValue) return value;
    operands.push(value);
  }
  try {
    const result = operation(operands);
    return typeof result === "bigint" ? py.checkWidth(result) : result;
  } catch (thrown) {
    if (thrown instanceof NoValue) return thrown;
    throw thrown;
  }
}

/** `and` or `or`, where one decisive operand settles it even beside an unknown one. */
function connect(operands: Expr[], values: Values, decisive: boolean): boolean | NoValue {
  let missing: NoValue | undefined;
  for (const operand of operands) {
    const value = evaluate(operand, values);
    if (!(value instanceof NoValue)) {
      if (isTrue(value) === decisive) return decisive;
    } else if (value.kind === "unknown") missing ??= value;
    else if (!missing) return value;
  }
  return missing ?? !decisive;
}

export function valueOrNull(expr: Expr, values: Values): Scalar {
  const value = evaluate(expr, values);
  return value instanceof NoValue ? null : value;
}

/** Whether a guard with this value passes, or null if that is not known. A guard that raises has failed. */
export function passes(value: Scalar | NoValue): boolean | null {
  if (value instanceof NoValue) return value.kind === "unknown" ? null : false;
  return isTrue(value);
}

export function truth(expr: Expr, values: Values): boolean | null {
  return passes(evaluate(expr, values));
}
