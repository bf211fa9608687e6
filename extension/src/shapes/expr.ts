/** The form of an expression, as compdbg/shapes/expr.py defines it. */

export type Expr = boolean | number | string | readonly [string, ...Expr[]];

/** A Python value: an `int` is a bigint, and a `float` a number. */
export type Scalar = boolean | bigint | number | string | null;

/** A scalar in JSON, where floats and wide integers are text. */
export type ScalarJson = boolean | number | string | null | readonly [string, string];

/** The values of variables; undefined where one is not known. */
export interface Values {
  get(name: string): Scalar | undefined;
}

const LEAVES = new Set(["int", "float", "str", "none", "unknown"]);

export function operands(expr: Expr): readonly Expr[] {
  return typeof expr === "object" && !LEAVES.has(expr[0]) ? expr.slice(1) : [];
}

/** The expression and all its parts, outermost first. */
export function parts(expr: Expr, found: Expr[] = []): Expr[] {
  found.push(expr);
  for (const operand of operands(expr)) parts(operand, found);
  return found;
}

export function variables(expr: Expr): string[] {
  return [...new Set(parts(expr).filter((part) => typeof part === "string"))];
}

export function isConstant(expr: Expr): boolean {
  return typeof expr === "object"
    ? expr[0] !== "unknown" && operands(expr).every(isConstant)
    : typeof expr !== "string";
}

export function parseFloatText(text: string): number {
  return text === "inf" ? Infinity : text === "-inf" ? -Infinity : Number(text);
}

/** Python's `repr` of a float. */
export function floatText(value: number): string {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "nan" : value > 0 ? "inf" : "-inf";
  if (Object.is(value, -0)) return "-0.0";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e16)) return value.toExponential().replace(/e([+-])(\d)$/, "e$10$2");
  return Number.isInteger(value) ? `${value}.0` : String(value);
}

export function readScalar(json: ScalarJson | undefined): Scalar {
  if (json === undefined || json === null) return null;
  if (typeof json === "object") return json[0] === "int" ? BigInt(json[1]) : parseFloatText(json[1]);
  return typeof json === "number" && Number.isInteger(json) ? BigInt(json) : json;
}

export function writeScalar(value: Scalar): ScalarJson {
  if (typeof value === "number") return ["float", floatText(value)];
  if (typeof value !== "bigint") return value;
  return Number.isSafeInteger(Number(value)) ? Number(value) : ["int", String(value)];
}

export function readScalars(json: Record<string, ScalarJson> = {}): Map<string, Scalar> {
  return new Map(Object.entries(json).map(([name, value]) => [name, readScalar(value)]));
}

export function writeScalars(values: ReadonlyMap<string, Scalar>): Record<string, ScalarJson> {
  return Object.fromEntries([...values].map(([name, value]) => [name, writeScalar(value)]));
}

/** Looks a name up in each in turn, without copying any. */
export function chain(...layers: Values[]): Values {
  return {
    get(name) {
      for (const layer of layers) {
        const value = layer.get(name);
        if (value !== undefined) return value;
      }
      return undefined;
    },
  };
}
