/** Prints expressions as compdbg/shapes/printing.py does. */

import { type Expr, floatText, type Scalar } from "./expr";
import { NoValue } from "./numbers";

const [CONDITIONAL, NOT, COMPARISON, PRODUCT, NEGATION, POWER, ATOM] = [0, 3, 4, 10, 11, 12, 13];

const INFIX = new Map<string, [string, number]>(
  Object.entries({
    or: ["or", 1],
    and: ["and", 2],
    eq: ["==", COMPARISON],
    ne: ["!=", COMPARISON],
    lt: ["<", COMPARISON],
    le: ["<=", COMPARISON],
    gt: [">", COMPARISON],
    ge: [">=", COMPARISON],
    bitor: ["|", 5],
    bitxor: ["^", 6],
    bitand: ["&", 7],
    lshift: ["<<", 8],
    rshift: [">>", 8],
    add: ["+", 9],
    sub: ["-", 9],
    mul: ["*", PRODUCT],
    truediv: ["/", PRODUCT],
    floordiv: ["//", PRODUCT],
    mod: ["%", PRODUCT],
    pow: ["**", POWER],
  }),
);
const CALLS = new Map(Object.entries({ trunc: "int", tofloat: "float", dense: "is_dense" }));
const PRODUCTS = ["truediv", "floordiv", "mod", "mul"];
const ESCAPES = new Map(Object.entries({ "\n": "\\n", "\r": "\\r", "\t": "\\t", "\\": "\\\\" }));

export function show(expr: Expr): string {
  return print(expr)[0];
}

/** A value as Python's `str` gives it. */
export function showValue(value: Scalar | NoValue | undefined): string {
  if (value === undefined) return "unknown";
  if (value instanceof NoValue) return value.kind === "unknown" ? "unknown" : value.why;
  if (typeof value === "boolean") return value ? "True" : "False";
  return value === null ? "None" : typeof value === "number" ? floatText(value) : String(value);
}

function quote(text: string): string {
  const mark = text.includes("'") && !text.includes('"') ? '"' : "'";
  const escaped = text.replace(/[\\'\p{C}\p{Z}]/gu, (char) => {
    if (char === " " || char === "'") return char === mark ? "\\'" : char;
    const hex = (char.codePointAt(0) ?? 0).toString(16);
    const [prefix, width] = hex.length <= 2 ? ["x", 2] : hex.length <= 4 ? ["u", 4] : ["U", 8];
    return ESCAPES.get(char) ?? `\\${prefix}${hex.padStart(width, "0")}`;
  });
  return mark + escaped + mark;
}

/** The text, and how tightly it binds. */
function print(expr: Expr): [string, number] {
  if (typeof expr === "boolean") return [showValue(expr), ATOM];
  if (typeof expr !== "object") return [String(expr), typeof expr === "number" && expr < 0 ? NEGATION : ATOM];
  const [head, ...rest] = expr;
  const sign = INFIX.get(head);
  if (sign) return infix(head, rest, ...sign);
  const text = rest[0] as string;
  switch (head) {
    case "int":
    case "float":
      return [text, text.startsWith("-") ? NEGATION : ATOM];
    case "str":
      return [text.startsWith("torch.") ? text : quote(text), ATOM];
    case "none":
      return ["None", ATOM];
    case "unknown":
      return [text, CONDITIONAL];
    case "neg":
      return [`-${operand(rest[0] as Expr, POWER)}`, NEGATION];
    case "not":
      return [`not ${operand(rest[0] as Expr, NEGATION)}`, NOT];
    case "if": {
      const [condition, then, otherwise] = rest.map((part) => operand(part, CONDITIONAL + 1));
      return [`${then} if ${condition} else ${otherwise}`, CONDITIONAL];
    }
    default:
      return [`${CALLS.get(head) ?? head}(${rest.map(show).join(", ")})`, ATOM];
  }
}

function infix(head: string, parts: Expr[], sign: string, level: number): [string, number] {
  const first = parts[0];
  const mixed = level === PRODUCT && typeof first === "object" && PRODUCTS.includes(first[0]) && first[0] !== head;
  const left = mixed || level === COMPARISON || level === POWER ? level + 1 : level;
  const texts = parts.map((part, index) => operand(part, index ? level + 1 : left));
  const tight =
    head === "pow" || (head === "mul" && parts.length === 2 && ["number", "boolean"].includes(typeof first));
  return [texts.join(tight ? sign : ` ${sign} `), level];
}

function operand(expr: Expr, least: number): string {
  const [text, level] = print(expr);
  return level >= least ? text : `(${text})`;
}
