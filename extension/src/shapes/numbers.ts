/** Python's arithmetic on ints and floats, where it differs from JavaScript's. */

export type Real = bigint | number;

/** Why an expression has no value. It is not an Error, because capturing a stack for each guard would be slow. */
export class NoValue {
  constructor(
    /** `unknown`: it depends on something that is not known. `undefined`: Python would raise. */
    readonly kind: "unknown" | "undefined",
    readonly why: string,
  ) {}
}

const MAX_BITS = 8192;
const TOO_WIDE = new NoValue("unknown", `an integer of more than ${MAX_BITS} bits`);
const BY_ZERO = new NoValue("undefined", "division by zero");
const OVERFLOW = new NoValue("undefined", "too large for a float");
export const DOMAIN = new NoValue("undefined", "outside the function's domain");

const WIDEST = 1n << BigInt(MAX_BITS);
const NARROWEST = -WIDEST;

export function abs(value: bigint): bigint {
  return value < 0n ? -value : value;
}

function bitLength(value: bigint): number {
  return value === 0n ? 0 : abs(value).toString(2).length;
}

export function checkWidth(value: bigint): bigint {
  if (value >= WIDEST || value <= NARROWEST) throw TOO_WIDE;
  return value;
}

export function toFloat(value: Real): number {
  if (typeof value === "number") return value;
  const result = Number(value);
  if (!Number.isFinite(result)) throw OVERFLOW;
  return result;
}

export function toInteger(value: Real, rounding: (value: number) => number): bigint {
  if (typeof value === "bigint") return value;
  if (!Number.isFinite(value)) throw new NoValue("undefined", "not a finite number");
  return BigInt(rounding(value));
}

function divmodIntegers(a: bigint, b: bigint): [bigint, bigint] {
  const rest = a % b;
  return rest !== 0n && rest < 0n !== b < 0n ? [a / b - 1n, rest + b] : [a / b, rest];
}

function isNegative(value: number): boolean {
  return value < 0 || Object.is(value, -0);
}

function divmodFloats(a: number, b: number): [number, number] {
  let rest = a % b;
  let quotient = (a - rest) / b;
  if (rest === 0) rest = b < 0 ? -0 : 0;
  else if (b < 0 !== rest < 0) [rest, quotient] = [rest + b, quotient - 1];
  if (quotient === 0) return [isNegative(a / b) ? -0 : 0, rest];
  const floor = Math.floor(quotient);
  return [quotient - floor > 0.5 ? floor + 1 : floor, rest];
}

export function divmod(a: Real, b: Real): [Real, Real] {
  if (b === 0n || b === 0) throw BY_ZERO;
  return typeof a === "bigint" && typeof b === "bigint" ? divmodIntegers(a, b) : divmodFloats(toFloat(a), toFloat(b));
}

/** The integer nearest to a / b, for a positive b, with ties to even. */
function nearest(a: bigint, b: bigint): bigint {
  const [quotient, rest] = divmodIntegers(a, b);
  return 2n * rest > b || (2n * rest === b && quotient % 2n !== 0n) ? quotient + 1n : quotient;
}

export function divide(a: Real, b: Real): number {
  if (b === 0n || b === 0) throw BY_ZERO;
  if (typeof a === "number" || typeof b === "number") return toFloat(a) / toFloat(b);
  if (Number.isSafeInteger(Number(a)) && Number.isSafeInteger(Number(b))) return Number(a) / Number(b);
  // Python rounds the exact quotient once. Rounding each operand first can be off by one bit.
  const [top, bottom] = [abs(a), abs(b)];
  const scaled = (shift: number): [bigint, bigint] =>
    shift < 0 ? [top << BigInt(-shift), bottom] : [top, bottom << BigInt(shift)];
  const estimate = bitLength(top) - bitLength(bottom);
  const [left, right] = scaled(estimate);
  const exponent = Math.max((left < right ? estimate - 1 : estimate) - 52, -1074);
  const size = Number(nearest(...scaled(exponent))) * 2 ** exponent;
  if (!Number.isFinite(size)) throw OVERFLOW;
  return a < 0n !== b < 0n ? -size : size;
}

export function power(base: Real, exponent: Real): Real {
  if (typeof base === "bigint" && typeof exponent === "bigint" && exponent >= 0n) {
    if (abs(base) <= 1n) return exponent === 0n ? 1n : base ** (2n - (exponent % 2n));
    if (BigInt(bitLength(base) - 1) * exponent > MAX_BITS) throw TOO_WIDE;
    return base ** exponent;
  }
  const [x, y] = [toFloat(base), toFloat(exponent)];
  if (x === 1 || (x === -1 && Math.abs(y) === Infinity)) return 1;
  const result = x ** y;
  if (Number.isFinite(x) && Number.isFinite(y) && !Number.isFinite(result)) {
    throw x === 0 ? BY_ZERO : Number.isNaN(result) ? DOMAIN : OVERFLOW;
  }
  return result;
}

export function shift(value: bigint, count: bigint, direction: "left" | "right"): bigint {
  if (count < 0n) throw new NoValue("undefined", "negative shift count");
  if (direction === "right" || value === 0n) return value >> count;
  if (count > MAX_BITS) throw TOO_WIDE;
  return value << count;
}

/** A finite float as an exact fraction. */
function fraction(value: number): [bigint, bigint] {
  let bottom = 1n;
  for (; !Number.isInteger(value); value *= 2) bottom *= 2n;
  return [BigInt(value), bottom];
}

export function round(value: Real, digits?: bigint): Real {
  if (digits === undefined) return toInteger(value, (x) => Number(nearest(...fraction(x))));
  if (abs(digits) > MAX_BITS) throw TOO_WIDE;
  const scale = 10n ** abs(digits);
  if (typeof value === "bigint") return digits >= 0n ? value : nearest(value, scale) * scale;
  if (!Number.isFinite(value)) return value;
  const [top, bottom] = fraction(Math.abs(value));
  const whole = digits >= 0n ? nearest(top * scale, bottom) : nearest(top, bottom * scale);
  const size = Number(`${whole}e${-digits}`);
  if (!Number.isFinite(size)) throw OVERFLOW;
  return isNegative(value) ? -size : size;
}

/** A function of Python's `math`, which raises where C's gives NaN or an infinity for a finite argument. */
export function checked(compute: (value: number) => number): (value: Real) => number {
  return (value) => {
    const x = toFloat(value);
    const result = compute(x);
    if (Number.isNaN(result) ? !Number.isNaN(x) : Number.isFinite(x) && !Number.isFinite(result)) throw DOMAIN;
    return result;
  };
}

/** Python takes the logarithm of an integer that no float can hold. */
export function logarithm(compute: (value: number) => number): (value: Real) => number {
  return (value) => {
    if (typeof value === "number" || Number(value) !== Infinity) return checked(compute)(value);
    const bits = bitLength(value);
    return compute(divide(value, 1n << BigInt(bits))) + compute(2) * bits;
  };
}
